#pragma once

#include <optional>

#include "ir/graph.h"

namespace transom {

/// Whether the op does arithmetic on real floats, or moves them, so that it could do so in another precision.
bool computes_on_floats(const Node& node);

/// Computes in float32 whatever was float16 or bfloat16, or `only` one of those. Inputs and outputs keep their types.
Graph to_single_precision(const Graph& graph, std::optional<DType> only = {});

/// Whether any value is float16 or bfloat16.
bool has_half_precision(const Graph& graph);

}  // namespace transom
