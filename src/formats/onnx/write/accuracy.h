#pragma once

#include "ir/graph.h"

namespace transom::onnx {

/// Writes around the places where ONNX Runtime's kernels lose digits that the source keeps.
Graph keep_accuracy(Graph graph);

}  // namespace transom::onnx
