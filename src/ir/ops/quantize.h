// Activations that are rounded to 8 bits, and are floats again afterwards. A target stores the integers in between.
#pragma once

#include "ir/graph.h"

namespace transom {

/// scale (saturate(round(x / scale) + zero_point) - zero_point), with the limits of int8 or uint8. Ties go to even.
struct FakeQuantize {
  double scale = 1;
  int64_t zero_point = 0;
  bool is_signed = false;
  TRANSOM_OP("fake_quantize", scale, zero_point, is_signed);
  std::optional<Values> decompose(Builder& b, const Values& in) const;

  DType integers() const { return is_signed ? DType::i8 : DType::u8; }
  /// The least and the greatest result.
  double lowest() const { return scale * static_cast<double>(integer_limits(integers()).lowest - zero_point); }
  double highest() const { return scale * static_cast<double>(integer_limits(integers()).highest - zero_point); }
};

/// The same, with the scale and the zero point that spread the operand's own range, and zero, over 0 to `levels`.
struct FakeQuantizeDynamic {
  int64_t levels = 255;
  TRANSOM_OP("fake_quantize_dynamic", levels);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

inline bool is_quantizer(const Op& op) { return op.as<FakeQuantize>() || op.as<FakeQuantizeDynamic>(); }

bool has_quantizers(const Graph& graph);

}  // namespace transom
