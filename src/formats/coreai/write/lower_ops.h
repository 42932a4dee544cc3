#pragma once

#include "ir/builder.h"

namespace transom::coreai {

/// Core AI's own form of a node that it does not take as it is.
std::optional<Values> lower_op(Builder& b, const Node& node);

}  // namespace transom::coreai
