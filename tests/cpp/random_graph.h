#pragma once

#include "ir/graph.h"

namespace transom::testing {

struct GraphRecipe {
  int most_rank = 4;
  bool with_complex = false;
};

/// A seeded graph of well-conditioned ops on tensors with symbolic sizes. It runs at every size in their ranges.
Graph random_graph(uint64_t seed, const GraphRecipe& recipe = {});

}  // namespace transom::testing
