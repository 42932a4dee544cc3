#pragma once

#include "tensor/tensor.h"

namespace transom::kernels {

/// A discrete Fourier transform of `length` points along `axis`, times `scale`, in O(n log n) at any length.
///
/// `x` is cut or zero-filled to what the transform needs. It may be real. If `out` is real, `x` is the first half
/// of a Hermitian signal. If `out` is shorter than `length`, it receives the first results.
void fft(const Tensor& x, int64_t axis, int64_t length, bool inverse, double scale, Tensor& out);

}  // namespace transom::kernels
