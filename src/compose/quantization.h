#pragma once

#include "ir/builder.h"

namespace transom::compose {

/// The map `real = (integer - zero_point) * scale`. The two have the same shape, which is one of three:
/// one element; a vector along `axis`; or the data's rank, with an entry for each `block` elements along `axis`.
struct Quantization {
  Value scale;
  /// Absent means zero.
  Value zero_point;
  int64_t axis = 0;
  int64_t block = 0;
};

/// `integers - zero_point` in `dtype`, without the scale.
Value centered(Builder& b, Value integers, const Quantization& map, DType dtype);

/// In the type of the scale.
Value dequantize(Builder& b, Value integers, const Quantization& map);

/// Divides in the type of the scale, rounds ties to even and saturates at the limits.
Value quantize(Builder& b, Value x, const Quantization& map, DType dtype, IntegerLimits limits);

/// The map that spreads the range of `x`, widened to hold zero, over uint8.
Quantization fit_to_bytes(Builder& b, Value x);

}  // namespace transom::compose
