#include "ir/ops/normalize.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/type_rule.h"
#include "tensor/half.h"

namespace transom {
namespace {

/// Checks for floats, and that every operand after the first has the shape of the axes from `first` to `end`.
Types normalized(TypeRule& rule, int64_t first, int64_t end) {
  TypeRule::expect_kind(rule.common_dtype(), DKind::floating, DKind::floating);
  const Type& x = rule.input(0);
  TypeRule::expect_axis(first, x);
  for (size_t i = 1; i < rule.input_count(); ++i) rule.unify(rule.input(i).shape, x.shape.between(first, end));
  return {x};
}

}  // namespace

Moments moments(Builder& b, Value x, const Ints& axes) {
  const Value mean = b.reduce(ReduceFn::mean, x, axes);
  const Value centered = b.sub(x, mean);
  return {mean, b.reduce(ReduceFn::mean, b.mul(centered, centered), axes)};
}

Types BatchNorm::types(TypeRule& rule) const {
  rule.expect_inputs(5, 5);
  return normalized(rule, 1, 2);
}

std::optional<Values> BatchNorm::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const auto per_channel = [&](Value vector) { return b.along_axis(vector, 1, x.rank()); };
  const Value gain = b.div(in[3], b.sqrt(b.add(in[2], epsilon)));
  return Values{b.add(b.mul(b.sub(x, per_channel(in[1])), per_channel(gain)), per_channel(in[4]))};
}

Types LayerNorm::types(TypeRule& rule) const {
  check(rule.input_count() == 1 || rule.input_count() == 3, "takes both a scale and a shift, or neither");
  return normalized(rule, axis, rule.input(0).rank());
}

std::optional<Values> LayerNorm::decompose(Builder& b, const Values& in) const {
  if (in.size() == 3) return Values{b.add(b.mul(b.build(*this, {in[0]}), in[1]), in[2])};
  const auto [mean, variance] = moments(b, in[0], axis_range(axis, in[0].rank()));
  return Values{b.div(b.sub(in[0], mean), b.sqrt(b.add(variance, epsilon)))};
}

Types RmsNorm::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  TypeRule::expect_axes(axes, x);
  return {x};
}

std::optional<Values> RmsNorm::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  if (x.dtype() == DType::f16) return Values{b.div(x, b.build(VectorNorm{axes, true, epsilon}, {x}))};
  const Value power = b.reduce(ReduceFn::mean, b.mul(x, x), axes);
  return Values{b.mul(x, b.unary(UnaryFn::rsqrt, b.add(power, epsilon)))};
}

Types VectorNorm::types(TypeRule& rule) const {
  Type x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  TypeRule::expect_axes(axes, x);
  for (const int64_t axis : axes) x.shape[axis] = 1;
  return {x};
}

std::optional<Values> VectorNorm::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const ReduceFn total = averages ? ReduceFn::mean : ReduceFn::sum;
  if (x.dtype() != DType::f16 || epsilon < 0) return Values{b.sqrt(b.add(b.reduce(total, b.mul(x, x), axes), epsilon))};

  // Divided by their largest magnitude, the elements have squares of at most 1. The root of epsilon counts as one more
  // element. The divisor stays a normal number, since some devices flush the others to zero.
  const double root = std::sqrt(epsilon);
  const Value largest = b.max(b.reduce(ReduceFn::max, b.abs(x), axes), std::max(root, Half::kSmallestNormal));
  const Value unit = b.div(x, largest);
  Value power = b.reduce(total, b.mul(unit, unit), axes);
  if (epsilon > 0) {
    const Value rest = b.div(std::max(root, Half::kSmallest), largest);
    power = b.add(power, b.mul(rest, rest));
  }
  return Values{b.mul(largest, b.sqrt(power))};
}

Types InstanceNorm::types(TypeRule& rule) const {
  rule.expect_inputs(3, 3);
  TypeRule::expect_axis(2, rule.input(0));
  return normalized(rule, 1, 2);
}

std::optional<Values> InstanceNorm::decompose(Builder& b, const Values& in) const {
  const Value plain = b.build(LayerNorm{2, epsilon}, {in[0]});
  return Values{b.add(b.mul(plain, b.along_axis(in[1], 1, plain.rank())), b.along_axis(in[2], 1, plain.rank()))};
}

Types Softmax::types(TypeRule& rule) const {
  rule.expect_inputs(1, 1);
  return normalized(rule, axis, axis);
}

}  // namespace transom
