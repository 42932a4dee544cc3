// The little dense algebra that calibration needs. Matrices are square, float32 and row-major, and only their lower
// triangles count.
#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace transom::compression {

/// Adds xᵀx, for `x` of [rows, size].
void add_gram(const Tensor& x, std::vector<float>& gram);

/// Replaces a symmetric matrix by the L of L Lᵀ. False if it is not positive definite.
bool factor_cholesky(std::vector<float>& matrix, int64_t size);

}  // namespace transom::compression
