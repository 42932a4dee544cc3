#pragma once

#include "ir/graph.h"

namespace transom {

/// For a target whose integers end at `largest`: sees to it that no 64-bit arithmetic overflows there unnoticed.
/// It is an error if ordinary inputs, such as token ids, would overflow 32 bits and there is no exact way around that.
/// Nothing if the graph has no such arithmetic.
std::optional<Graph> keep_integers_in_range(const Graph& graph, int64_t largest);

/// Whether all its integers do. Any other tensor counts as fitting.
bool fits_int32(const Tensor& tensor);

}  // namespace transom
