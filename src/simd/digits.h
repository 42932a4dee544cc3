#pragma once

#include "simd/compact.h"

// Many rows of floats times small integers, on the processor's dot products. Each block of a row is rounded to 16 bits
// beside its greatest element, which is 32 times finer than float16 holds that element, and multiplied as two digits
// of a byte each. Both together take half as many instructions as the floats would.
namespace transom::kernels::simd {

/// An element is `scale * (256 * high + low - 32768)`.
struct DigitBlock {
  static constexpr int64_t kDepth = 32;

  uint8_t high[kDepth];
  uint8_t low[kDepth];
  /// NaN unless all elements are finite.
  float scale;
};

void split_digits(const float* row, int64_t blocks, DigitBlock* to);

/// Rows that are dense as [count][blocks].
struct DigitRows {
  const DigitBlock* data;
  int64_t count;
  int64_t blocks;
};

/// It takes `has_dot_products`, and a format that `fits_bytes` and whose blocks are whole digit blocks.
void multiply_digits(const DigitRows& rows, const CompactPanel& panel, const Patch& patch, const Finish& finish);

}  // namespace transom::kernels::simd
