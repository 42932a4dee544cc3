#pragma once

#include "runtime/cpu/kernels/compact_matrix.h"
#include "runtime/cpu/kernels/kernel.h"

namespace transom::kernels::fast {

/// left[rows..., depth] times the matrix. The operands are as in `matrix_product`.
std::unique_ptr<Layer> compact_product(const View& left, std::shared_ptr<const CompactMatrix> right,
                                       const View& result);

}  // namespace transom::kernels::fast
