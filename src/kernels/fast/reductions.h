#pragma once

#include "kernels/fast/kernel.h"
#include "kernels/reduce.h"

// Kernels on dense float32 of [outer, length, inner], which combine the elements along the middle axis.
namespace transom::kernels::fast {

/// Any function but `prod`. Sums are kept in double precision.
std::unique_ptr<Kernel> reduction(ReduceFn fn, const Place& x, const AxisSplit& split, const Place& result);

/// The mean, and 1 / sqrt(variance + epsilon), in one pass.
std::unique_ptr<Kernel> standardization(const Place& x, const AxisSplit& split, double epsilon, const Place& mean,
                                        const Place& scale);

/// `inner` is 1.
std::unique_ptr<Kernel> softmax(const Place& x, const AxisSplit& split, const Place& result);

}  // namespace transom::kernels::fast
