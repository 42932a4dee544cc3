#include "transforms/recognize.h"

#include <algorithm>
#include <cmath>

#include "transforms/activations.h"
#include "transforms/patterns.h"

namespace transom {
namespace {

using namespace patterns;

/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over the last axes.
Value standardized(Builder& b, const Values& in) {
  const Value centered = in[0];
  if (!is_binary(centered, BinaryFn::sub) || in[1].node().op != Unary{UnaryFn::sqrt}) return {};
  const Value x = operand(centered);
  const Value mean = operand(centered, 1);
  const auto* reduce = mean.produced_by<Reduce>();
  if (reduce == nullptr || reduce->fn != ReduceFn::mean || operand(mean) != x || !is_float(x.dtype())) return {};
  const Value padded = operand(in[1]);
  if (reduce->axes != axis_range(reduce->axes[0], x.rank()) || !is_binary(padded, BinaryFn::add)) return {};
  const Value variance = operand(padded);
  const std::optional<double> epsilon = scalar_of(operand(padded, 1));
  if (!epsilon || padded.rank() != x.rank() || variance.node().op != mean.node().op) return {};
  const Value squares = operand(variance);
  if (!is_binary(squares, BinaryFn::mul) || squares.node().inputs != Values{centered, centered}) return {};
  return b.build(LayerNorm{reduce->axes[0], *epsilon}, {x});
}

/// The p of `rsqrt(p)`, `1 / sqrt(p)` or `p ** -0.5`, or an absent value.
Value under_inverse_root(Value x) {
  if (is_unary(x, UnaryFn::rsqrt) || (is_binary(x, BinaryFn::pow) && scalar_of(operand(x, 1)) == -0.5))
    return operand(x);
  const bool is_inverse = is_binary(x, BinaryFn::div) && scalar_of(operand(x)) == 1;
  return is_inverse && is_unary(operand(x, 1), UnaryFn::sqrt) ? operand(operand(x, 1)) : Value();
}

/// `x` over the root of `power`, if that is mean(x * x) + epsilon.
Value rms_norm(Builder& b, Value x, Value power) {
  const std::optional<SumOfSquares> squares = power ? as_sum_of_squares(power) : std::nullopt;
  if (!squares || squares->x != x || squares->reduce.fn != ReduceFn::mean || squares->factor != 1) return {};
  Shape kept = x.shape();
  for (const int64_t axis : squares->reduce.axes) kept[axis] = 1;
  return power.shape() == kept ? b.build(RmsNorm{squares->reduce.axes, squares->epsilon}, {x}) : Value();
}

Value product(Builder& b, const Values& in) {
  for (size_t i = 0; i < 2; ++i) {
    if (in[i].rank() < in[1 - i].rank()) continue;
    if (const Value norm = rms_norm(b, in[i], under_inverse_root(in[1 - i]))) return norm;
  }
  return recognize_gelu(b, in);
}

Value quotient(Builder& b, const Values& in) {
  if (const Value norm = standardized(b, in)) return norm;
  return is_unary(in[1], UnaryFn::sqrt) ? rms_norm(b, in[0], operand(in[1])) : Value();
}

bool is_scaled_product(Value x) {
  const auto* product = as_multiple(x).value.produced_by<MatMul>();
  return product != nullptr && !product->transpose_a && std::isfinite(as_multiple(x).number);
}

/// Takes a sum with a bias, or a fill with -inf, off the scores of an attention, and returns it as a bias.
Value strip_bias(Builder& b, Value& scores) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const Values in = scores.node().inputs;
  for (size_t i = 0; i < 2; ++i) {
    if (is_binary(scores, BinaryFn::add) && is_scaled_product(in[i])) {
      scores = in[i];
      return in[1 - i];
    }
    if (scores.produced_by<Select>() != nullptr && scalar_of(in[2 - i]) == kHidden && is_scaled_product(in[1 + i]) &&
        in[1 + i].shape() == scores.shape()) {
      scores = in[1 + i];
      const Value zero = b.scalar(scores.dtype(), 0);
      return i == 0 ? b.select(in[0], zero, kHidden) : b.select(in[0], kHidden, zero);
    }
  }
  return {};
}

/// layer_norm(x) * scale + shift
Value with_scale_and_shift(Builder& b, const Values& in) {
  for (size_t i = 0; is_binary(in[0], BinaryFn::mul) && i < 2; ++i) {
    const Value plain = operand(in[0], i);
    const Value scale = operand(in[0], 1 - i);
    const auto* norm = plain.produced_by<LayerNorm>();
    if (norm == nullptr || plain.node().inputs.size() != 1) continue;
    const auto fits = [&](Value x) { return constant_of(x) != nullptr && x.shape() == plain.shape().from(norm->axis); };
    if (fits(scale) && fits(in[1])) return b.build(*norm, {operand(plain), scale, in[1]});
  }
  return {};
}

}  // namespace

Value recognize_composite(Builder& b, const Op& op, const Values& inputs) {
  if (op == Binary{BinaryFn::mul}) return product(b, inputs);
  if (op == Binary{BinaryFn::div}) return quotient(b, inputs);
  return op == Binary{BinaryFn::add} ? with_scale_and_shift(b, inputs) : Value();
}

Value recognize_attention(Builder& b, Value weights, Value value) {
  const auto* softmax = weights.produced_by<Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1) return {};
  Value scores = operand(weights);
  const Value bias = strip_bias(b, scores);
  if (!is_scaled_product(scores)) return {};
  const auto [products, scale] = as_multiple(scores);
  const Value key = operand(products, 1);
  Values operands{operand(products), products.produced_by<MatMul>()->transpose_b ? key : b.swap_axes(key, -2, -1),
                  value};
  if (bias) operands.push_back(bias);
  return b.build(Attention{scale}, operands);
}

}  // namespace transom
