#pragma once

#include "ir/ops/recurrent.h"

namespace transom {

/// The results of `Recurrent`, whose operands are all float32 or all float64. As a loop in the graph it would copy all
/// its outputs at every step.
Tensors run_recurrent(Cell cell, const Tensors& operands);

}  // namespace transom
