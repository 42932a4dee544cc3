#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// Computes each head of an attention by itself, from its scores to their product with the values.
Graph split_heads(const Graph& graph);

}  // namespace transom::engine
