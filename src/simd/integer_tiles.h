#pragma once

#include "simd/tiles.h"

// Products of bytes, summed exactly in 32 bits by the processor's dot products: VNNI on x86, and SDOT on Arm.
namespace transom::kernels::simd {

/// The instructions take so many bytes of each lane at once.
constexpr int64_t kDotDepth = 4;

/// Without them, `multiply_integer_strip` must not be called.
bool has_dot_products();

/// What a panel keeps for each of its `panel_width()` columns, before its weights.
struct IntegerColumns {
  const int32_t* sums;
  const int32_t* zero_points;
  const float* scales;
};

/// Rows of unsigned bytes times one panel of signed ones.
struct IntegerStrip {
  /// As in `Rows`. Up to three bytes after each segment are read too, and meet weights of zero.
  const uint8_t* const* table;
  int64_t rows;
  int64_t segments;
  int64_t dots;  ///< in each segment
  /// [segment][dot][column][kDotDepth], with `panel_width()` columns.
  const int8_t* panel;
  IntegerColumns columns;
  float scale;
  int32_t zero_point;
  /// Of each row less its zero point. Null if the columns' zero points are all zero.
  const int32_t* row_sums;
};

void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish);

}  // namespace transom::kernels::simd
