#include "ir/ops/indexing.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

const Shape& index_shape(const TypeRule& rule) {
  check(rule.input(1).dtype == DType::i64, "indices are int64, not {}", rule.input(1).dtype);
  return rule.input(1).shape;
}

const Shape& aligned_index_shape(TypeRule& rule, int64_t axis) {
  TypeRule::expect_axis(axis, rule.input(0));
  TypeRule::expect_axis(axis, rule.input(1));
  rule.unify(rule.input(0).shape.without(axis), index_shape(rule).without(axis));
  return index_shape(rule);
}

/// A scatter that combines, from one that only writes: sorting brings the updates of each place together, and a scan in
/// doubling steps leaves their combination in the last of them. The others are written to a spare element.
Value scatter_by_sorting(Builder& b, ScatterMode mode, Value x, Value indices, Value updates) {
  constexpr BinaryFn kCombinations[] = {BinaryFn::add, BinaryFn::mul, BinaryFn::max, BinaryFn::min};
  const BinaryFn fn = kCombinations[static_cast<size_t>(mode) - 1];
  const Dim count = indices.dim(0);
  const Value order = b.build(ArgSort{0, false, count}, {indices});
  const Value places = b.gather(indices, order, 0);
  const Value at = b.iota(count);
  const auto double_reach = [&](const Values& state) -> Values {
    const Value earlier = b.max(b.sub(at, state[1]), 0);
    const Value joins = b.logical_and(b.less_equal(state[1], at), b.equal(b.gather(places, earlier, 0), places));
    return {b.select(joins, b.binary(fn, b.gather(state[0], earlier, 0), state[0]), state[0]), b.mul(state[1], 2)};
  };
  const Value totals = b.while_loop(
      {b.gather(updates, order, 0), b.scalar(DType::i64, 1)},
      [&](const Values& state) { return b.less(state[1], count); }, double_reach)[0];
  const Value next = b.gather(places, b.min(b.add(at, 1), count - 1), 0);
  const Value is_last = b.logical_or(b.equal(at, count - 1), b.not_equal(next, places));
  const Values write{b.pad_axis(x, 0, 0, 1), b.select(is_last, places, x.dim(0)),
                     b.binary(fn, b.gather(x, places, 0), totals)};
  return b.slice(b.build(ScatterAlong{0}, write), 0, 0, x.dim(0));
}

}  // namespace

template <>
std::span<const std::string_view> enum_names<ScatterMode>() {
  static constexpr std::string_view kNames[] = {"update", "add", "mul", "max", "min"};
  return kNames;
}

Types Gather::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const Type& x = rule.input(0);
  TypeRule::expect_axis(axis, x);
  return {{x.dtype, x.shape.spliced(axis, 1, index_shape(rule))}};
}

Types GatherAlong::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  return {{rule.input(0).dtype, aligned_index_shape(rule, axis)}};
}

Types ScatterAlong::types(TypeRule& rule) const {
  rule.expect_inputs(3, 3);
  const Type& x = rule.input(0);
  check(rule.input(2).dtype == x.dtype, "updates of {} do not fit {}", rule.input(2).dtype, x);
  if (mode == ScatterMode::max || mode == ScatterMode::min)
    TypeRule::expect_kind(x.dtype, DKind::boolean, DKind::floating);
  rule.unify(aligned_index_shape(rule, axis), rule.input(2).shape);
  return {x};
}

std::optional<Values> ScatterAlong::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  if (x.rank() == 1 && mode == ScatterMode::update) return std::nullopt;
  if (x.rank() == 1) return Values{scatter_by_sorting(b, mode, x, in[1], in[2])};
  Value places;
  for (int64_t other = 0; other < x.rank(); ++other) {
    const Value coordinate = other == axis ? in[1] : b.along_axis(b.iota(x.dim(other)), other, x.rank());
    places = places ? b.add(b.mul(places, x.dim(other)), coordinate) : coordinate;
  }
  return Values{
      b.reshape(b.build(ScatterAlong{0, mode}, {b.flatten(x), b.flatten(places), b.flatten(in[2])}), x.shape())};
}

Types NonZero::types(TypeRule& rule) const {
  const Type& mask = rule.only_input();
  check(mask.dtype == DType::boolean && mask.rank() > 0, "needs a bool tensor with axes, got {}", mask);
  return {{DType::i64, {count, mask.rank()}}};
}

}  // namespace transom
