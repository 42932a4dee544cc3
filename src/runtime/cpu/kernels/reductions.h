#pragma once

#include "reference/kernels/reduce.h"
#include "runtime/cpu/kernels/kernel.h"

// Kernels on dense float32 of [outer, length, inner], which combine the elements along the middle axis.
namespace transom::kernels::fast {

/// Any function but `prod`. Sums are kept in double precision.
std::unique_ptr<Kernel> reduction(ReduceFn fn, const Place& x, const AxisSplit& split, const Place& result);

/// In one pass, the mean and the biased variance. With an epsilon, `spread` is 1 / sqrt(variance + epsilon) instead.
std::unique_ptr<Kernel> moments(const Place& x, const AxisSplit& split, std::optional<double> epsilon,
                                const Place& mean, const Place& spread);

/// `inner` is 1. `affine` is empty, or has a gain and a shift for each element of a line.
std::unique_ptr<Kernel> layer_norm(const Place& x, const AxisSplit& split, double epsilon, std::vector<Place> affine,
                                   const Place& result);

/// `inner` is 1.
std::unique_ptr<Kernel> softmax(const Place& x, const AxisSplit& split, const Place& result);

}  // namespace transom::kernels::fast
