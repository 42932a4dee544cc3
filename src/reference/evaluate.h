#pragma once

#include "ir/graph.h"
#include "shape/bindings.h"

namespace transom {

/// Whether `evaluate` can run the op. Composites are decomposed first, and regions are the executor's job.
bool has_kernel(const Node& node);

/// Runs one node. Ops that define sizes add them to `sizes`.
Tensors evaluate(const Node& node, const Tensors& inputs, Bindings& sizes);

}  // namespace transom
