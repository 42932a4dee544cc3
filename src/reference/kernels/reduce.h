#pragma once

#include "ir/ops/functions.h"
#include "tensor/tensor.h"

// Kernels that combine the elements along an axis. Sums are accumulated in double precision.
namespace transom::kernels {

/// `axes` ascend.
void reduce(ReduceFn fn, const Tensor& x, const Ints& axes, Tensor& out);
/// The first position of the greatest or least element, as int64. NaN counts as both.
void arg_extreme(const Tensor& x, int64_t axis, bool largest, Tensor& out);
void cumsum(const Tensor& x, int64_t axis, Tensor& out);
/// The start of the stable sorting order, as int64. Its length is that of `out` along the axis.
void arg_sort(const Tensor& x, int64_t axis, bool descending, Tensor& out);
/// Combines `updates` into `out`, in order. `indices` is int64, with the shape of `updates`.
void scatter_along(ScatterMode mode, const Tensor& indices, const Tensor& updates, int64_t axis, Tensor& out);

void softmax(const Tensor& x, int64_t axis, Tensor& out);
/// Zero mean and unit variance over the axes from `first_axis` on.
void standardize(const Tensor& x, int64_t first_axis, double epsilon, Tensor& out);

}  // namespace transom::kernels
