#pragma once

#include <cstddef>

namespace transom::kernels::simd {

/// `lowest` is above `highest` if no number is finite.
struct FiniteRange {
  float lowest;
  float highest;
};

FiniteRange finite_range(const float* numbers, size_t count);

}  // namespace transom::kernels::simd
