#pragma once

#include "ir/graph.h"

namespace transom::half {

/// Turns arithmetic whose squares or cubes would overflow in float16 into the ops that have a safe form: the root of
/// a sum of squares, a cosine similarity and the tanh form of GELU. The results stay the same.
Graph use_safe_forms(const Graph& graph);

}  // namespace transom::half
