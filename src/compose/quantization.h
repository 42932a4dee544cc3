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
  /// Whether to quantize by a product with 1 / scale, as PyTorch does. It decides the ties, which weights often have.
  bool by_reciprocal = false;
};

/// `integers - zero_point` in `dtype`, without the scale.
Value centered(Builder& b, Value integers, const Quantization& map, DType dtype);

/// In the type of the scale. A constant stays compressed, and what `quantize` made becomes a `FakeQuantize`.
Value dequantize(Builder& b, Value integers, const Quantization& map);

/// Divides in the type of the scale, rounds ties to even and saturates at the limits.
Value quantize(Builder& b, Value x, const Quantization& map, DType dtype, IntegerLimits limits);

/// The number, if `x` is a constant of one element, perhaps behind casts and reshapes. An absent value is 0.
std::optional<double> known_number(Value x);

/// Both in turn, which leaves the type of `x`.
Value fake_quantize(Builder& b, Value x, const Quantization& map, IntegerLimits limits);

/// The map that spreads the range of `x`, widened to hold zero, over uint8.
Quantization fit_to_bytes(Builder& b, Value x);

/// `sums * scales` as a layer on a `FakeQuantizeDynamic`, if `sums` is an integer product of what `fit_to_bytes`
/// quantized, and `scales` is that scale times the weight's. Otherwise an absent value.
Value as_dynamic_layer(Builder& b, Value sums, Value scales);

}  // namespace transom::compose
