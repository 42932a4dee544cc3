// How the Neural Engine is reported to compute, where that is not as float16 does. The faults of all generations are
// taken together.
#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// The largest result that the engine gives rightly for this op.
double largest_result(const Node& node);

/// Whether the engine's table for the function is too coarse to use.
bool has_coarse_table(const Op& op);

/// A graph that computes what `graph` would if each of its float16 ops ran on the engine.
Graph with_engine_numerics(const Graph& graph);

}  // namespace transom::engine
