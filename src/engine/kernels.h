#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// Writes each convolution of images whose kernel is too wide or too high with smaller kernels.
Graph shrink_kernels(const Graph& graph);

}  // namespace transom::engine
