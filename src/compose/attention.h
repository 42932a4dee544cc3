#pragma once

#include <optional>

#include "ir/builder.h"

namespace transom::compose {

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. Bools say which keys a query may see, and floats are added to the scores.
  Value mask;
  /// A scalar. If it is absent, one over the root of the queries' width.
  Value scale;
  /// If given, query i sees no key after i + this.
  std::optional<Dim> causal_offset;
  /// If not zero, scores become cap * tanh(score / cap) before they are masked.
  double softcap = 0;
  /// A query that may see no key gets zeros, where a softmax gives NaN.
  bool zeroes_fully_masked_rows = true;
  /// The share of the weights that training drops.
  double dropout = 0;
};

/// The result, and each stage on the way there.
struct Attended {
  Value result;
  Value products;
  Value capped;
  Value masked;
  Value weights;
};

/// The operands are [..., positions, width].
Attended attend(Builder& b, Value query, Value key, Value value, const AttentionOptions& how);

/// Repeats each head of [..., heads, positions, width] until there are `heads`, for grouped queries.
Value repeat_heads(Builder& b, Value x, const Dim& heads);
/// [batch, positions, heads * width] as [batch, heads, positions, width], and back.
Value split_heads(Builder& b, Value x, const Dim& heads);
Value merge_heads(Builder& b, Value x);

}  // namespace transom::compose
