// The elements of small tensors that a model computes from sizes. Exporters take those through comparisons, floats and
// matrices, where the builder itself only follows integer vectors.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/size_algebra.h"

namespace transom {

/// In row-major order.
using SizeValues = std::vector<SizeValue>;

/// Whether a tensor of this type is small enough to follow, and of a dtype that holds sizes.
bool may_hold_sizes(const Type& type);

/// Of a constant or a `sizes` node.
std::optional<SizeValues> stated_elements(Value x);

/// Of a node's result, from those of its operands.
std::optional<SizeValues> computed_elements(const SizeAlgebra& algebra, const Node& node,
                                            const std::vector<SizeValues>& operands);

/// Of any value, by following it back to constants and sizes.
std::optional<SizeValues> follow_elements(Value x);

}  // namespace transom
