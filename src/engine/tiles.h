#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// Computes in tiles what has an axis that is too long, and splits the layers that have too many outputs.
Graph split_long_axes(const Graph& graph);

}  // namespace transom::engine
