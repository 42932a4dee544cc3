#pragma once

#include <complex>
#include <cstdint>
#include <span>

namespace transom::kernels::simd {

constexpr int64_t kLargestRadix = 127;

/// Forward Fourier transforms of one signal in each lane. A point is a vector of real parts, then one of imaginary
/// parts. `roots` are the powers of exp(-2 pi i / length), and `radices`, which are 2, 4 or odd, multiply to the
/// length. Both buffers are overwritten, and the one that holds the result is returned.
float* transform_lanes(std::span<const int64_t> radices, std::span<const std::complex<float>> roots, float* signals,
                       float* spare);

/// Copies `count` vectors, which lie the given number of floats apart, and multiplies them.
void copy_lanes(const float* from, int64_t from_stride, int64_t count, float factor, float* to, int64_t to_stride);

}  // namespace transom::kernels::simd
