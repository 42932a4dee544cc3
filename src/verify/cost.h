#pragma once

#include "ir/graph.h"
#include "shape/bindings.h"

namespace transom {

/// A rough estimate of what one run takes.
struct Cost {
  /// In multiply-adds, with other arithmetic counted as what takes as long.
  double work = 0;
  /// The elements of the largest tensor that is computed.
  double largest_tensor = 0;
};

Cost cost_at(const Graph& graph, const Bindings& sizes);

}  // namespace transom
