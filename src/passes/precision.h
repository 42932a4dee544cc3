#pragma once

#include <functional>

#include "ir/graph.h"

namespace transom {

/// Finite numbers from here on stand for "as large as possible", as in attention masks.
constexpr float kMaskMagnitude = 1e38F;

/// Computes in float16, with casts where the graph's inputs and outputs are wider. These stay as they are:
///
/// - arithmetic on sizes and positions, such as the angles of a Fourier transform, and ops that apply a number
///   computed from sizes;
/// - ops with a constant that is too large for float16 but is not a mask;
/// - control flow, and all that is inside it;
/// - the ops that `is_exempt` picks, which is asked about all others.
Graph to_half_precision(const Graph& graph, FunctionRef<bool(const Node&)> is_exempt);

/// How a writer takes its legalized graph to half precision.
using Narrowing = std::function<Graph(const Graph&)>;
Graph narrow_all(const Graph& graph);

/// Computes in float32 whatever was float16 or bfloat16. Inputs and outputs keep their types.
Graph to_single_precision(const Graph& graph);

}  // namespace transom
