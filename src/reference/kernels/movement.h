#pragma once

#include <span>

#include "ir/ops/functions.h"
#include "tensor/tensor.h"

// Kernels that move elements without looking at them, for any element type.
namespace transom::kernels {

void transpose(const Tensor& x, const Ints& perm, Tensor& out);
void expand(const Tensor& x, Tensor& out);
/// Steps may be negative.
void slice(const Tensor& x, const Ints& begin, const Ints& steps, Tensor& out);
/// The reverse of `slice`: writes `part` into `out`.
void paste(const Tensor& part, const Ints& begin, const Ints& steps, Tensor& out);
void concat(std::span<const Tensor> parts, int64_t axis, Tensor& out);
void pad(const Tensor& x, PadMode mode, const Ints& before, double value, Tensor& out);

// Indices are int64. One outside [0, size) is an error.
void gather(const Tensor& x, const Tensor& indices, int64_t axis, Tensor& out);
/// `indices` has the shape of `x` on every other axis.
void gather_along(const Tensor& x, const Tensor& indices, int64_t axis, Tensor& out);
void check_indices(const Tensor& indices, int64_t size);

/// The coordinates of the true elements of a bool tensor, as int64[count, rank].
Tensor nonzero(const Tensor& mask);

}  // namespace transom::kernels
