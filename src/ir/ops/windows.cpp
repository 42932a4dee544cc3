#include "ir/ops/windows.h"

#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

bool all_are(const Ints& values, int64_t wanted) { return std::ranges::count(values, wanted) == std::ssize(values); }

/// Checks the attributes that all three ops have, and returns how far the window reaches on each spatial axis.
template <class Windowed>
Shape window_extents(const Windowed& op, const Type& x, const Shape& kernel) {
  const size_t count = kernel.size();
  check(count >= 1 && count <= 3 && x.shape.size() == count + 2, "cannot slide a window of {} over {}", kernel, x);
  for (const Ints* list : {&op.strides, &op.dilations, &op.pad_before, &op.pad_after}) {
    check(list->size() == count, "has {} entries for {} spatial axes", list->size(), count);
  }
  Shape extents;
  for (size_t i = 0; i < count; ++i) {
    check(op.strides[i] > 0 && op.dilations[i] > 0 && proves(less(0, kernel[i])),
          "strides, dilations and kernel sizes are positive");
    check(op.pad_before[i] >= 0 && (op.pad_after[i] >= 0 || std::is_same_v<Windowed, ConvTranspose>),
          "padding is negative");
    extents.push_back((kernel[i] - 1) * op.dilations[i] + 1);
  }
  return extents;
}

template <class Windowed>
Shape window_positions(TypeRule& rule, const Windowed& op, const Type& x, const Shape& kernel) {
  Shape sizes = window_extents(op, x, kernel);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Dim slack = x.shape[i + 2] + op.pad_before[i] + op.pad_after[i] - sizes[i];
    rule.require(less_equal(0, slack), "the window fits in the padded input");
    sizes[i] = floor_div(slack, op.strides[i]) + 1;
  }
  return sizes;
}

/// Checks what both convolutions ask of their operands, and returns the weight's shape.
const Shape& filter_shape(TypeRule& rule, int64_t groups) {
  rule.expect_inputs(2, 3);
  TypeRule::expect_kind(rule.common_dtype(), DKind::floating, DKind::complex);
  const Shape& weight = rule.input(1).shape;
  check(weight.rank() >= 3 && weight.rank() == rule.input(0).rank(), "cannot convolve {} with {}", rule.input(0),
        weight);
  check(groups > 0, "the number of groups is {}", groups);
  rule.require(divides(groups, weight[0]), "the groups divide the channels");
  return weight;
}

Types convolved(TypeRule& rule, const Dim& channels, const Shape& spatial) {
  if (rule.input_count() == 3) rule.unify(rule.input(2).shape, {channels});
  return {{rule.input(0).dtype, Shape{rule.input(0).shape[0], channels}.followed_by(spatial)}};
}

Value add_bias(Builder& b, Value x, const Values& in) {
  return in.size() == 3 ? b.add(x, b.along_axis(in[2], 1, x.rank())) : x;
}

Shape with_leading_zeros(const Ints& spatial) { return Shape{0, 0}.followed_by(Shape::of(spatial)); }

/// Pools by combining one strided slice for each tap, an axis at a time.
Value pool_by_slices(Builder& b, const Pool& pool, Value x) {
  const double filler = pool.fn == PoolFn::max ? -std::numeric_limits<double>::infinity() : 0;
  x = b.build(Pad{PadMode::constant, with_leading_zeros(pool.pad_before), with_leading_zeros(pool.pad_after), filler},
              {x});
  for (int64_t i = 0; i < std::ssize(pool.kernel); ++i) {
    const Dim count = floor_div(x.dim(i + 2) - (pool.kernel[i] - 1) * pool.dilations[i] - 1, pool.strides[i]) + 1;
    Value combined;
    for (int64_t tap = 0; tap < pool.kernel[i]; ++tap) {
      const Value part = b.slice(x, i + 2, tap * pool.dilations[i], count, pool.strides[i]);
      combined = tap == 0 ? part : b.binary(pool.fn == PoolFn::max ? BinaryFn::max : BinaryFn::add, combined, part);
    }
    x = combined;
  }
  return x;
}

}  // namespace

template <>
std::span<const std::string_view> enum_names<PoolFn>() {
  static constexpr std::string_view kNames[] = {"max", "average", "average_inside"};
  return kNames;
}

Types Conv::types(TypeRule& rule) const {
  const Shape& weight = filter_shape(rule, groups);
  rule.unify(rule.input(0).shape[1], weight[1] * groups);
  return convolved(rule, weight[0], window_positions(rule, *this, rule.input(0), weight.from(2)));
}

std::optional<Values> Conv::decompose(Builder& b, const Values& in) const {
  if (in.size() == 3 && constant_of(in[2]) == nullptr) return Values{add_bias(b, b.build(*this, {in[0], in[1]}), in)};
  if (all_are(dilations, 1)) return std::nullopt;

  // Spreads the taps of the weight out, with zeros between them.
  Values spread = in;
  for (int64_t axis = 2; axis < in[1].rank(); ++axis) {
    const Value weight = spread[1];
    const Dim extent = (weight.dim(axis) - 1) * dilations[axis - 2] + 1;
    const Value zeros = b.full(weight.dtype(), weight.shape().with(axis, extent), 0);
    spread[1] = b.build(SliceUpdate{axis, 0, dilations[axis - 2]}, {zeros, weight});
  }
  return Values{b.build(Conv{strides, Ints(dilations.size(), 1), pad_before, pad_after, groups}, spread)};
}

Types ConvTranspose::types(TypeRule& rule) const {
  const Shape& weight = filter_shape(rule, groups);
  const Type& x = rule.input(0);
  rule.unify(x.shape[1], weight[0]);
  Shape sizes = window_extents(*this, x, weight.from(2));
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = sizes[i] + (x.shape[i + 2] - 1) * strides[i] - pad_before[i] - pad_after[i];
    rule.require(less(0, sizes[i]), "the padding leaves a result");
  }
  return convolved(rule, weight[1] * groups, sizes);
}

std::optional<Values> ConvTranspose::decompose(Builder& b, const Values& in) const {
  const bool extends = std::ranges::any_of(pad_after, [](int64_t amount) { return amount < 0; });
  const bool separate_bias = in.size() == 3 && (extends || constant_of(in[2]) == nullptr);
  if (separate_bias) return Values{add_bias(b, b.build(*this, {in[0], in[1]}), in)};
  if (pad_before == pad_after) return std::nullopt;

  // Equal padding on both sides, then the remainder is cut or added.
  Ints even;
  Shape before{0, 0};
  Shape after{0, 0};
  for (size_t i = 0; i < strides.size(); ++i) {
    even.push_back(std::max<int64_t>(std::min(pad_before[i], pad_after[i]), 0));
    before.push_back(even[i] - pad_before[i]);
    after.push_back(even[i] - pad_after[i]);
  }
  return Values{
      b.pad(b.build(ConvTranspose{strides, dilations, even, even, groups}, in), PadMode::constant, before, after)};
}

Types Pool::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  return {{x.dtype, result_shape(rule, x)}};
}

Shape Pool::result_shape(TypeRule& rule, const Type& x) const {
  const Shape positions = window_positions(rule, *this, x, Shape::of(kernel));
  return x.shape.first(2).followed_by(positions);
}

std::optional<Values> Pool::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const Value combined = pool_by_slices(b, *this, x);
  if (fn == PoolFn::max) return Values{combined};
  if (fn == PoolFn::average) return Values{b.div(combined, element_count(kernel))};
  return Values{b.div(combined, pool_by_slices(b, *this, b.full(x.dtype(), x.shape().spliced(0, 2, {1, 1}), 1)))};
}

Types Upsample::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  check(x.rank() == 4 && factors.size() == 2 && factors[0] > 0 && factors[1] > 0,
        "needs rank 4 and two positive factors");
  check(linear || !align_corners, "only linear interpolation aligns corners");
  return {{x.dtype, {x.shape[0], x.shape[1], x.shape[2] * factors[0], x.shape[3] * factors[1]}}};
}

std::optional<Values> Upsample::decompose(Builder& b, const Values& in) const {
  Value x = in[0];
  if (linear) return Values{b.build(ResizeLinear{{x.dim(2) * factors[0], x.dim(3) * factors[1]}, align_corners}, in)};
  for (const int64_t axis : {2, 3}) {
    const int64_t factor = factors[axis - 2];
    x = b.gather(x, b.floor_div(b.iota(x.dim(axis) * factor), factor), axis);
  }
  return Values{x};
}

}  // namespace transom
