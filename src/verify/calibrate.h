#pragma once

#include <map>

#include "ir/graph.h"

namespace transom {

/// The source ops that have to stay in float32, each with the reason: "overflow", "underflow" or "drift".
using Exemptions = std::map<const Location*, std::string_view>;

/// Finds them by running `graph`, which is in float32, on `inputs`, and simulating half precision.
///
/// An op that overflows is always exempt. Beyond those, ops are only exempted while the outputs are too far off: first
/// those that lose the most by themselves, then what feeds them, and those with weights last.
/// `narrow` makes the half-precision graph that leaves out the ops given to it.
Exemptions calibrate(const Graph& graph, const Tensors& inputs, FunctionRef<Graph(const Exemptions&)> narrow);

}  // namespace transom
