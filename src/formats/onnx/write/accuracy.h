#pragma once

#include "ir/graph.h"

namespace transom::onnx {

/// Writes around the places where ONNX Runtime's kernels lose digits that the source keeps.
/// Nothing if there are none.
std::optional<Graph> keep_accuracy(const Graph& graph);

}  // namespace transom::onnx
