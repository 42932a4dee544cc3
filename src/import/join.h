#pragma once

#include "ir/graph.h"
#include "shape/implication.h"

namespace transom {

/// One graph from two paths through a model, which have the same inputs, and outputs of the same dtypes and ranks.
///
/// The last `test_count` outputs of both are bool scalars: the tests that lead to these paths, outermost first. The
/// last of them tells the two apart, and is no output of the result. `facts` hold wherever either path is taken.
Graph join_paths(const Graph& when_true, const Graph& when_false, size_t test_count, const Conditions& facts);

}  // namespace transom
