#pragma once

#include <set>

#include "ir/graph.h"

namespace transom::half {

/// Rewrites the masks that reach a softmax so that they fit float16, with the same results. The ops that bring a mask
/// into range must themselves stay in float32, and their locations are added to `preparations`.
Graph bound_masks(const Graph& graph, std::set<LocationPtr>& preparations);

}  // namespace transom::half
