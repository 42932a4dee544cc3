#pragma once

#include "ir/builder.h"

namespace transom {

/// The and, or or exclusive or of integers as arithmetic, for a target whose integers end at `largest_integer`.
/// Gives nothing for any other node.
std::optional<Values> lower_bitwise(Builder& b, const Node& node, int64_t largest_integer);

}  // namespace transom
