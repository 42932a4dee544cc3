#pragma once

#include <variant>

#include "simd/tiles.h"

// Products of bytes, summed exactly in 32 bits by the processor's dot products: VNNI on x86, and SDOT on Arm. An x86
// without VNNI takes the same numbers in 16 bits.
namespace transom::kernels::simd {

/// So many numbers of type T fill a lane, and are taken at once.
template <class T>
constexpr int64_t kDotDepth = sizeof(int32_t) / sizeof(T);

/// The `kDotDepth` that this processor has an instruction for. If it is zero, there are no integer kernels.
int64_t dot_depth();

/// Copies bytes into 16 bits each.
void widen_bytes(const uint8_t* from, int64_t count, int16_t* to);

/// What a panel keeps for each of its `panel_width()` columns, before its weights.
struct IntegerColumns {
  const int32_t* sums;
  const int32_t* zero_points;
  const float* scales;
};

/// A byte stands for `scale * (byte - zero_point)`.
struct Quantizer {
  float scale;
  float zero_point;

  bool operator==(const Quantizer&) const = default;
};

/// How finished sums become bytes before they leave their registers. The patch has whole vectors.
struct Requantization {
  Quantizer result;
  // With a residual, each sum is rounded by `sum`, added to that, and raised to `low` first.
  Quantizer sum;
  Quantizer residual;
  float low;
  // Both are laid out like the result.
  uint8_t* bytes = nullptr;
  const uint8_t* residual_bytes = nullptr;
};

/// Rows of unsigned bytes times one panel of signed ones.
struct IntegerStrip {
  /// As in `Rows`, of the type that `dot_depth` asks for. Up to three bytes after each segment are read too, and meet
  /// weights of zero.
  std::variant<const uint8_t* const*, const int16_t* const*> table;
  int64_t rows;
  int64_t segments;
  int64_t dots;  ///< in each segment
  /// [segment][dot][column][dot_depth()], with `panel_width()` columns.
  const int8_t* panel;
  IntegerColumns columns;
  float scale;
  int32_t zero_point;
  /// Of each row less its zero point. Null if the columns' zero points are all zero.
  const int32_t* row_sums;
  /// If there is one, no floats are written.
  const Requantization* requantization;
};

void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish);

}  // namespace transom::kernels::simd
