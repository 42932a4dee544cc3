#pragma once

#include "ir/builder.h"

namespace transom {

/// Computes a node on reshaped operands of at most `most_rank` axes, which is 5 or more.
///
/// The result is reshaped back to the high rank. The next such node reshapes it again, the two reshapes merge, and
/// the high-rank value is dead.
std::optional<Values> reduce_rank(Builder& b, const Node& node, int most_rank);

}  // namespace transom
