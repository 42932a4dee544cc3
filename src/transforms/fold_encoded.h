#pragma once

#include "ir/graph.h"

namespace transom {

/// The node's result as a compressed weight, if it is a step of dequantizing bytes or only rearranges such a weight.
std::optional<Tensor> fold_encoded(const Node& node, const Tensors& operands);

}  // namespace transom
