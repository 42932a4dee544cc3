#pragma once

#include "runtime/cpu/kernels/kernel.h"

namespace transom::kernels::fast {

/// A transform as `kernels::fft` does it, on separate planes of float32 for the real and the imaginary parts.
struct Transform {
  std::vector<View> x;       ///< one plane if it is real
  std::vector<View> result;  ///< likewise
  int64_t axis;
  int64_t length;
  bool inverse;
  double scale;
};

/// Whether the length has small factors only, and there are enough lines to fill a vector's lanes.
bool suits_lanes(int64_t length, int64_t lines);

std::unique_ptr<Kernel> fourier_transform(const Transform& transform);

}  // namespace transom::kernels::fast
