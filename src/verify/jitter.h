#pragma once

#include "ir/graph.h"

namespace transom {

/// How much a graph's arithmetic is disturbed.
struct Jitter {
  /// On each rounded result, relative to its size.
  double rounding = 0;
  /// On what a comparison, an order or a rounding decides by, relative to its spread.
  double decisions = 0;
};

/// The graph with random errors in its arithmetic. It has one more input, the int64 scalar from which they follow.
Graph jittered(const Graph& graph, const Jitter& jitter);

/// Whether the graph compares, orders or rounds data, so that a small error can make a result jump.
bool has_decisions(const Graph& graph);

}  // namespace transom
