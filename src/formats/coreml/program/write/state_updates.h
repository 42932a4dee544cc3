#pragma once

#include "ir/builder.h"

namespace transom::coreml {

/// Rewrites a `SliceUpdate` of a part of one of the `states` as one `WindowUpdate` of that whole state.
std::optional<Values> update_state_in_place(Builder& b, const Node& node, const Values& states);

}  // namespace transom::coreml
