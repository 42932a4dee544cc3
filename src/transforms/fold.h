#pragma once

#include "ir/builder.h"

namespace transom {

/// Replaces a node whose operands are constants by its result, unless that would make the model much larger.
std::optional<Values> fold_constants(Builder& b, const Node& node);

}  // namespace transom
