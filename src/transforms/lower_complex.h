#pragma once

#include "ir/builder.h"

namespace transom {

/// Computes a node with complex operands or results on two real planes. A trailing axis of 2 would spend one of
/// Core ML's five ranks.
///
/// A complex result is returned as `complex(re, im)`, which the next lowered node looks through. Those nodes are
/// dead once every user is lowered.
std::optional<Values> lower_complex(Builder& b, const Node& node);

}  // namespace transom
