#pragma once

#include "ir/graph.h"

namespace transom {

/// Simplifies, and merges neighbours into the ops that targets run best: batch norms into the weights before them,
/// zero padding into convolutions, and transposes and constant weights into matrix products. Norms, GELUs and
/// attention that were written out become single ops. Needless transposes and rows that nothing reads are dropped.
Graph fuse(const Graph& graph);

}  // namespace transom
