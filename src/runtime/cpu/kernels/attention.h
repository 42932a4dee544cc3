#pragma once

#include "runtime/cpu/kernels/product.h"

namespace transom::kernels::fast {

/// softmax(epilogue(queries times keys)) times values. The two products have the same items and rows.
struct Attention {
  std::shared_ptr<const Product> scores;
  Epilogue adjustment;
  /// Where `adjustment` and `mixing` take the scores to be, in row-major order. It needs no memory.
  int buffer;
  std::shared_ptr<const Product> mixing;
  /// Whether a row with no finite score has weights of zero, and not NaN.
  bool clears_nan;
};

/// Takes a block of rows through all three steps while its scores are in cache, so that no more of them ever exist.
std::unique_ptr<Layer> attention(Attention parts, int result);

}  // namespace transom::kernels::fast
