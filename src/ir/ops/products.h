#pragma once

#include "ir/graph.h"

namespace transom {

/// Both operands have rank 2 or more, and their leading axes broadcast. A flag swaps an operand's last two axes.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
  TRANSOM_OP("matmul", transpose_a, transpose_b);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x, weight[, bias]), with x of rank 2 or more and the weight as [out, in].
struct Linear {
  TRANSOM_OP("linear");
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (query, key, value[, bias]): softmax(scale query keyᵀ + bias) value. The first three are [..., positions, width],
/// and their leading axes broadcast. A query whose bias is all -inf gives NaN.
struct Attention {
  double scale = 1;
  TRANSOM_OP("attention", scale);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

}  // namespace transom
