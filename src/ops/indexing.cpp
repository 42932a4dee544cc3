#include "ops/indexing.h"

#include "ops/builder.h"
#include "ops/type_rule.h"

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
  if (x.rank() == 1) return std::nullopt;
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
