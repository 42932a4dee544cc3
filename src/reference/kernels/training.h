#pragma once

#include "reference/kernels/window.h"

// Random numbers, and the kernels that only training needs.
namespace transom::kernels {

/// Fills a float32 tensor with numbers in [0, 1). The same key and stream give the same ones on any number of threads.
void uniform(uint64_t key, uint64_t stream, Tensor& out);

/// The same for the standard normal distribution.
void normal(uint64_t key, uint64_t stream, Tensor& out);

/// Adds each element of `gradient` to the place of the first greatest element of its window over x.
void max_pool_gradient(const Tensor& x, const Tensor& gradient, const Window& window, Tensor& out);
/// Shares each element of `gradient` out over its window, with the divisor of `average_pool`.
void average_pool_gradient(const Tensor& gradient, const Window& window, bool count_padding, Tensor& out);

}  // namespace transom::kernels
