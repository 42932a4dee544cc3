#pragma once

#include "ir/ops/functions.h"
#include "tensor/tensor.h"

// Every kernel fills an `out` tensor that the caller has allocated with the right type and shape.
namespace transom::kernels {

/// `out` may be bool or real where the function calls for it; otherwise it has the type of `x`.
void unary(UnaryFn fn, const Tensor& x, Tensor& out);
/// Broadcasts. Comparisons write bool.
void binary(BinaryFn fn, const Tensor& a, const Tensor& b, Tensor& out);
/// Broadcasts, and takes any element type.
void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out);

}  // namespace transom::kernels
