#include "compose/attention.h"

#include <cmath>
#include <limits>

#include "compose/training.h"

namespace transom::compose {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// What is added to the scores, or an absent value.
Value bias_of(Builder& b, Value scores, const AttentionOptions& how) {
  const Value zero = b.scalar(scores.dtype(), 0);
  Value bias = how.mask;
  if (bias) {
    bias = bias.dtype() == DType::boolean ? b.select(bias, zero, kHidden) : b.cast(bias, scores.dtype());
    bias = b.reshape(bias, bias.shape().padded_to(1));
  }
  if (!how.causal_offset) return bias;
  const Value last_seen = b.unsqueeze(b.add(b.iota(scores.dim(-2)), *how.causal_offset), 1);
  return b.select(b.less_equal(b.iota(scores.dim(-1)), last_seen), bias ? bias : zero, kHidden);
}

std::optional<double> fixed_scale(Value query, const AttentionOptions& how) {
  if (how.scale) return scalar_of(how.scale);
  const std::optional<int64_t> width = query.dim(-1).constant();
  return width > 0 ? std::optional(1 / std::sqrt(static_cast<double>(*width))) : std::nullopt;
}

}  // namespace

Attended attend(Builder& b, Value query, Value key, Value value, const AttentionOptions& how) {
  check(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2, "attention needs positions and a width, got {}",
        query.type());
  const Value scale = how.scale ? how.scale : b.div(1, b.sqrt(b.scalar(DType::f64, query.dim(-1))));
  Attended out;
  out.products = b.matmul(b.mul(query, b.cast(scale, query.dtype())), b.swap_axes(key, -2, -1));
  out.capped = out.products;
  if (how.softcap != 0) out.capped = b.mul(b.unary(UnaryFn::tanh, b.div(out.products, how.softcap)), how.softcap);
  Value bias = bias_of(b, out.capped, how);
  out.masked = bias ? b.add(out.capped, bias) : out.capped;

  // The mask and the result are smaller than the scores, so fully masked queries are dealt with there.
  Value fully_masked;
  if (how.zeroes_fully_masked_rows && (how.mask || !b.proves(less_equal(0, how.causal_offset.value_or(0))))) {
    fully_masked = b.equal(b.reduce(ReduceFn::max, bias, {bias.rank() - 1}), kHidden);
    bias = b.select(fully_masked, 0, bias);
  }
  const Value scores = bias ? b.add(out.capped, bias) : out.capped;
  out.weights = dropout(b, b.build(Softmax{scores.rank() - 1}, {scores}), how.dropout);
  const std::optional<double> number = fixed_scale(query, how);
  if (number && how.softcap == 0 && how.dropout == 0) {
    Values operands{query, key, value};
    if (bias) operands.push_back(bias);
    out.result = b.build(Attention{*number}, operands);
  } else {
    out.result = b.matmul(out.weights, value);
  }
  if (fully_masked) {
    out.weights = b.select(fully_masked, 0, out.weights);
    out.result = b.select(fully_masked, 0, out.result);
  }
  return out;
}

Value repeat_heads(Builder& b, Value x, const Dim& heads) {
  const int64_t axis = wrap_axis(-3, x.rank());
  const Shape grouped = x.shape().spliced(axis + 1, 0, {floor_div(heads, x.dim(axis))});
  return b.reshape(b.expand(b.unsqueeze(x, axis + 1), grouped), x.shape().with(axis, heads));
}

Value split_heads(Builder& b, Value x, const Dim& heads) {
  check(x.rank() == 3, "cannot split {} into heads", x.type());
  return b.swap_axes(b.reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Value merge_heads(Builder& b, Value x) {
  check(x.rank() == 4, "cannot merge the heads of {}", x.type());
  return b.reshape(b.swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace transom::compose
