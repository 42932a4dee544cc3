#include "ir/ops/training.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {

Ints axes_beside_channels(int64_t rank) {
  Ints axes = axis_range(1, rank);
  axes.at(0) = 0;
  return axes;
}

Types Variable::types(TypeRule& rule) const {
  rule.expect_inputs(0, 0);
  return {{dtype, shape}};
}

Types Detach::types(TypeRule& rule) const {
  rule.expect_inputs(1, 2);
  return {{rule.common_dtype(), rule.unify(rule.input(0).shape, rule.input(rule.input_count() - 1).shape)}};
}

std::optional<Values> Detach::decompose(Builder& /*b*/, const Values& in) const { return Values{in[0]}; }

Types Watch::types(TypeRule& rule) const { return {rule.only_input()}; }

std::optional<Values> Watch::decompose(Builder& /*b*/, const Values& in) const { return in; }

Types Uniform::types(TypeRule& rule) const {
  check(rule.only_input() == Type{DType::i64, {}}, "the key is one int64, not {}", rule.input(0));
  return {{DType::f32, shape}};
}

Types BatchMoments::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  TypeRule::expect_axis(1, x);
  return Types(2, {x.dtype, {x.shape[1]}});
}

std::optional<Values> BatchMoments::decompose(Builder& b, const Values& in) const {
  const auto [mean, variance] = moments(b, in[0], axes_beside_channels(in[0].rank()));
  return Values{b.flatten(mean), b.flatten(variance)};
}

Types ConvWeightGradient::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const DType dtype = rule.common_dtype();
  const Shape& x = rule.input(0).shape;
  const Shape& gradient = rule.input(1).shape;
  check(x.size() == kernel.size() + 2 && gradient.size() == x.size() && groups > 0, "does not fit a convolution");
  rule.unify(x[0], gradient[0]);
  return {{dtype, Shape{gradient[1], floor_div(x[1], groups)}.followed_by(Shape::of(kernel))}};
}

std::optional<Values> ConvWeightGradient::decompose(Builder& b, const Values& in) const {
  // The gradient slides over x as a filter would, with the batch as the channels that are summed over.
  const Shape& x = in[0].shape();
  const Dim channels = floor_div(x[1], groups);
  const Value grouped = b.swap_axes(b.reshape(in[0], x.spliced(1, 1, {groups, channels})), 0, 2);
  const Value images = b.reshape(grouped, x.spliced(0, 2, {channels, x[0] * groups}));
  const Conv sliding{
      .strides = dilations, .dilations = strides, .pad_before = pad_before, .pad_after = pad_after, .groups = groups};
  Value taps = b.build(sliding, {images, b.swap_axes(in[1], 0, 1)});
  for (int64_t i = 0; i < std::ssize(kernel); ++i) taps = b.slice(taps, i + 2, 0, kernel[i]);
  return Values{b.swap_axes(taps, 0, 1)};
}

Types PoolGradient::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  TypeRule::expect_kind(rule.common_dtype(), DKind::floating, DKind::floating);
  const Shape positions = Pool{fn, kernel, strides, dilations, pad_before, pad_after}.result_shape(rule, rule.input(0));
  rule.unify(positions, rule.input(1).shape);
  return {rule.input(0)};
}

}  // namespace transom
