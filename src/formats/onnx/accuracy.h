#pragma once

#include "ir/graph.h"

namespace transom::onnx {

/// ONNX Runtime's `Sigmoid` is off by up to 1e-7 however small its result is, and a logarithm makes a large error of
/// that. This writes a sigmoid that leads to a logarithm as 1 / (1 + exp(-x)).
Graph spell_out_sigmoids_before_logarithms(Graph graph);

}  // namespace transom::onnx
