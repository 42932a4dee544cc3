#pragma once

#include "simd/compact.h"

// Many rows of floats times small integers, on the processor's dot products. Each block of a row is rounded to 16 bits
// beside its greatest element, which is 32 times finer than float16 holds that element, and multiplied as two digits
// of a byte each. Both together take half as many instructions as the floats would. Where the processor multiplies
// pairs of 16-bit numbers instead, those stay whole.
namespace transom::kernels::simd {

/// An element is `scale * (256 * high + low - 32768)`, or `scale` times its signed 16 bits.
struct DigitBlock {
  static constexpr int64_t kDepth = 32;

  /// All high digits and then all low ones, or else the 16 bits of each element.
  uint16_t digits[kDepth];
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

/// It takes a `dot_depth`, and a format that `fits_bytes` and whose blocks are whole digit blocks.
void multiply_digits(const DigitRows& rows, const CompactPanel& panel, const Patch& patch, const Finish& finish);

}  // namespace transom::kernels::simd
