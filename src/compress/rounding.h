#pragma once

#include "compress/feedback.h"
#include "weights/encoding.h"

namespace transom::compression {

struct Form {
  int bits;
  /// So many columns of a row share a scale.
  int64_t block;
  /// Whether the scales multiply the entries of a table, and not integers.
  bool is_palette = false;
};

struct Rounded {
  Encoding encoding;
  /// The squared error of the layer's result, over the square of that result.
  double loss = 0;
};

/// `matrix` is float32, and the encoding's floats are of `dtype`. `feedback` was made for the form's block.
Rounded round_weight(const Tensor& matrix, DType dtype, const Form& form, const Feedback& feedback);

}  // namespace transom::compression
