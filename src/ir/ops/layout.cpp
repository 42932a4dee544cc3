#include "ir/ops/layout.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/type_rule.h"
#include "support/text.h"

namespace transom {
namespace {

// Core ML has no empty tensors. So these decompositions cut out a part only if it is always or never empty, and
// otherwise compute positions and gather.

bool is_decided(Builder& b, const Dim& size) { return size == 0 || b.proves(less(0, size)); }

Value pad_axis_with_constant(Builder& b, Value x, int64_t axis, const Pad& pad) {
  const auto spare = [&](const Dim& amount) { return is_decided(b, amount) ? 0 : 1; };
  const auto margin = [&](const Dim& amount) {
    return b.full(x.dtype(), x.shape().with(axis, amount + spare(amount)), pad.value);
  };
  const Dim& before = pad.before[axis];
  const Dim& after = pad.after[axis];
  return b.slice(b.concat({margin(before), x, margin(after)}, axis), axis, spare(before), before + x.dim(axis) + after);
}

Value pad_axis_from_itself(Builder& b, Value x, int64_t axis, const Pad& pad) {
  const Dim size = x.dim(axis);
  const Dim& before = pad.before[axis];
  const Dim& after = pad.after[axis];
  if (is_decided(b, before) && is_decided(b, after)) {
    const auto margin = [&](const Dim& amount, bool leading) {
      if (pad.mode == PadMode::circular) return b.slice(x, axis, leading ? size - amount : 0, amount);
      if (pad.mode == PadMode::reflect)
        return b.flip(b.slice(x, axis, leading ? 1 : size - 1 - amount, amount), {axis});
      return b.expand(b.slice(x, axis, leading ? 0 : size - 1, 1), x.shape().with(axis, amount));
    };
    return b.concat({margin(before, true), x, margin(after, false)}, axis);
  }
  const Value at = b.sub(b.iota(before + size + after), before);
  if (pad.mode == PadMode::circular) return b.gather(x, b.mod(b.add(at, size), size), axis);
  if (pad.mode == PadMode::replicate) return b.gather(x, b.min(b.max(at, 0), size - 1), axis);
  return b.gather(x, b.sub(size - 1, b.abs(b.sub(size - 1, b.abs(at)))), axis);
}

void expect_one_per_axis(size_t count, const Type& x) {
  check(count == x.shape.size(), "has {} entries for the axes of {}", count, x);
}

void require_inside(TypeRule& rule, const Dim& begin, const Dim& count, int64_t step, const Dim& size) {
  check(step > 0, "the step {} is not positive", step);
  rule.require(less_equal(0, count), "a slice's size is not negative");
  if (count == 0) return;
  rule.require(less_equal(0, begin), "a slice starts inside its axis");
  // The kernel checks a strided slice that may be empty: there is no simple condition for it.
  if (step == 1 || proves(less(0, count))) {
    rule.require(less(begin + (count - 1) * step, size), "a slice ends inside its axis");
  }
}

}  // namespace

template <>
std::span<const std::string_view> enum_names<PadMode>() {
  static constexpr std::string_view kNames[] = {"constant", "reflect", "replicate", "circular"};
  return kNames;
}

std::optional<Ints> added_unit_axes(const Shape& smaller, const Shape& larger) {
  Ints added;
  int matched = 0;
  for (int64_t axis = 0; axis < larger.rank(); ++axis) {
    if (matched < smaller.rank() && larger[axis] == smaller[matched]) {
      ++matched;
    } else if (larger[axis] == 1) {
      added.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == smaller.rank() ? std::optional(added) : std::nullopt;
}

Types Reshape::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  for (const Dim& size : shape) rule.require(less_equal(0, size), "a size is not negative");
  // Axes that stay are left out, so that a guard names only the sizes that matter.
  Shape from = x.shape;
  Shape to;
  for (const Dim& size : shape) {
    const auto twin = size.range().lowest > 0 ? std::ranges::find(from, size) : from.end();
    if (twin != from.end()) {
      from.erase(twin);
    } else {
      to.push_back(size);
    }
  }
  rule.require(equal(from.product(), to.product()), "a reshape keeps the number of elements");
  return {{x.dtype, shape}};
}

Types Transpose::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  if (!std::ranges::is_permutation(perm, axis_range(0, x.rank())))
    fail("[{}] does not permute the axes of {}", join(perm), x);
  Shape shape;
  for (const int64_t axis : perm) shape.push_back(x.shape[axis]);
  return {{x.dtype, shape}};
}

Types Expand::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  expect_one_per_axis(shape.size(), x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    rule.require(less_equal(0, shape[axis]), "a size is not negative");
    if (x.shape[axis] != 1) rule.unify(x.shape[axis], shape[axis]);
  }
  return {{x.dtype, shape}};
}

Shape Expand::repeats(const Shape& operand) const {
  Shape counts = shape;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand[axis] != 1) counts[axis] = 1;
  }
  return counts;
}

Slice::Bounds Slice::python_bounds(const Shape& operand, int64_t axis) const {
  const Dim& whole = operand[axis];
  const auto spelled = [&](const Dim& position) {
    const Dim from_end = position - whole;
    return !position.is_constant() && from_end.is_constant() && from_end.value() < 0 ? from_end : position;
  };
  const Dim stop = begin[axis] + size[axis] * step[axis];
  return {spelled(begin[axis]), proves(less_equal(whole, stop)) ? std::nullopt : std::optional(spelled(stop))};
}

Types Slice::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  for (const size_t count : {begin.size(), size.size(), step.size()}) expect_one_per_axis(count, x);
  for (int axis = 0; axis < x.rank(); ++axis) require_inside(rule, begin[axis], size[axis], step[axis], x.shape[axis]);
  return {{x.dtype, size}};
}

Types SliceUpdate::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const Type& x = rule.input(0);
  const Type& part = rule.input(1);
  TypeRule::expect_axis(axis, x);
  TypeRule::expect_axis(axis, part);
  rule.unify(x.shape.without(axis), part.shape.without(axis));
  require_inside(rule, begin, part.shape[axis], step, x.shape[axis]);
  return {{rule.common_dtype(), x.shape}};
}

std::optional<Values> SliceUpdate::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const Value part = in[1];
  const Dim size = x.dim(axis);
  const Dim count = part.dim(axis);
  const Dim end = begin + count;
  if (step == 1 && is_decided(b, begin) && is_decided(b, size - end)) {
    return Values{b.concat({b.slice(x, axis, 0, begin), part, b.slice(x, axis, end, size - end)}, axis)};
  }
  const Value at = b.iota(size);
  const Value offset = b.sub(at, begin);
  const Value nth = b.floor_div(offset, step);
  Value inside = b.logical_and(b.less_equal(0, offset), b.less(nth, count));
  if (step != 1) inside = b.logical_and(inside, b.equal(b.mul(nth, step), offset));
  return Values{b.gather(b.concat({x, part}, axis), b.select(inside, b.add(nth, size), at), axis)};
}

Types Concat::types(TypeRule& rule) const {
  Shape others;
  Dim total = 0;
  for (size_t i = 0; i < rule.input_count(); ++i) {
    const Type& part = rule.input(i);
    TypeRule::expect_axis(axis, part);
    others = i == 0 ? part.shape.without(axis) : rule.unify(others, part.shape.without(axis));
    total = total + part.shape[axis];
  }
  const DType dtype = rule.common_dtype();
  return {{dtype, others.spliced(axis, 0, {total})}};
}

Types Pad::types(TypeRule& rule) const {
  Type x = rule.only_input();
  for (const size_t count : {before.size(), after.size()}) expect_one_per_axis(count, x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    for (const Dim& amount : {before[axis], after[axis]}) {
      if (amount == 0) continue;
      rule.require(less_equal(0, amount), "padding is not negative");
      if (mode == PadMode::reflect) rule.require(less(amount, x.shape[axis]), "reflection is narrower than its axis");
      if (mode == PadMode::circular) rule.require(less_equal(amount, x.shape[axis]), "padding wraps around only once");
    }
    x.shape[axis] = before[axis] + x.shape[axis] + after[axis];
  }
  return {x};
}

Pad Pad::restricted_to(int64_t first, int64_t end) const {
  const Shape none = Shape::filled(before.rank(), 0);
  return {mode, none.spliced(first, end - first, before.between(first, end)),
          none.spliced(first, end - first, after.between(first, end)), value};
}

std::optional<Values> Pad::decompose(Builder& b, const Values& in) const {
  // Only the first padded axis is taken apart, since targets often have padding for the last ones.
  int64_t axis = 0;
  while (!pads(axis)) ++axis;
  const Value rest = b.build(restricted_to(axis + 1, before.rank()), in);
  return Values{(mode == PadMode::constant ? pad_axis_with_constant : pad_axis_from_itself)(b, rest, axis, *this)};
}

Types Flip::types(TypeRule& rule) const {
  TypeRule::expect_axes(axes, rule.only_input());
  return {rule.input(0)};
}

Types PixelShuffle::types(TypeRule& rule) const {
  const auto& [dtype, x] = rule.only_input();
  check(x.rank() == 4 && factor > 0, "cannot shuffle {} by {}", x, factor);
  const Dim area = Dim(factor) * factor;
  rule.require(divides(area, x[1]), "the square of the factor divides the channels");
  return {{dtype, {x[0], floor_div(x[1], area), x[2] * factor, x[3] * factor}}};
}

std::optional<Values> PixelShuffle::decompose(Builder& b, const Values& in) const {
  const Shape& x = in[0].shape();
  const Dim channels = floor_div(x[1], factor * factor);
  const Value cells = b.transpose(b.reshape(in[0], {x[0] * channels, factor, factor, x[2], x[3]}), {0, 3, 1, 4, 2});
  return Values{b.reshape(cells, {x[0], channels, x[2] * factor, x[3] * factor})};
}

Types PixelUnshuffle::types(TypeRule& rule) const {
  const auto& [dtype, x] = rule.only_input();
  check(x.rank() == 4 && factor > 0, "cannot unshuffle {} by {}", x, factor);
  for (const int axis : {2, 3}) rule.require(divides(factor, x[axis]), "the factor divides the sides");
  return {{dtype, {x[0], x[1] * factor * factor, floor_div(x[2], factor), floor_div(x[3], factor)}}};
}

std::optional<Values> PixelUnshuffle::decompose(Builder& b, const Values& in) const {
  const Shape& x = in[0].shape();
  const Dim rows = floor_div(x[2], factor);
  const Dim columns = floor_div(x[3], factor);
  const Value cells = b.transpose(b.reshape(in[0], {x[0] * x[1], rows, factor, columns, factor}), {0, 2, 4, 1, 3});
  return Values{b.reshape(cells, {x[0], x[1] * factor * factor, rows, columns})};
}

}  // namespace transom
