// Finds the activations that models and exporters spell as a product of x and a gate.
#pragma once

#include "ir/builder.h"

namespace transom {

// Each takes the operands of a product, and builds the activation if they make one. Otherwise the result is absent.
Value recognize_gelu(Builder& b, const Values& in);
Value recognize_tanh_gelu(Builder& b, const Values& in);

/// The graph with one op for each GELU and SiLU in float32. Nothing if it has no gate.
std::optional<Graph> with_whole_activations(const Graph& graph);

}  // namespace transom
