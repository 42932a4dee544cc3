#pragma once

#include "ir/builder.h"

// Apple's formats have no tensor that is always empty. A detector has one where a branch finds nothing, and where a
// loop begins to collect its results.
namespace transom {

/// Whether a side of an `if` gives such a tensor, or a `while` starts from one.
bool passes_empty_tensor(const Node& node);

/// The same results from a node that passes zeros in its place, and sizes to cut those to. Nothing for any other node.
std::optional<Values> without_empty_tensors(Builder& b, const Node& node);

}  // namespace transom
