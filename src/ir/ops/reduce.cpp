#include "ir/ops/reduce.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {

template <>
std::span<const std::string_view> enum_names<ReduceFn>() {
  static constexpr std::string_view kNames[] = {"sum", "mean", "prod", "max", "min"};
  return kNames;
}

Types Reduce::types(TypeRule& rule) const {
  Type x = rule.only_input();
  const bool orders = fn == ReduceFn::max || fn == ReduceFn::min;
  const DKind least = orders ? DKind::boolean : fn == ReduceFn::mean ? DKind::floating : DKind::integer;
  TypeRule::expect_kind(x.dtype, least, orders ? DKind::floating : DKind::complex);
  TypeRule::expect_axes(axes, x);
  for (const int64_t axis : axes) x.shape[axis] = 1;
  return {x};
}

Types ArgExtreme::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::boolean, DKind::floating);
  TypeRule::expect_axis(axis, x);
  return {{DType::i64, x.shape.with(axis, 1)}};
}

Types CumSum::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::integer, DKind::complex);
  TypeRule::expect_axis(axis, x);
  return {x};
}

Types ArgSort::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::boolean, DKind::floating);
  TypeRule::expect_axis(axis, x);
  rule.require(less_equal(0, count), "a count is not negative");
  rule.require(less_equal(count, x.shape[axis]), "no more elements are chosen than there are");
  return {{DType::i64, x.shape.with(axis, count)}};
}

std::optional<Values> ArgSort::decompose(Builder& b, const Values& in) const {
  if (count == in[0].dim(axis)) return std::nullopt;
  return Values{b.slice(b.build(ArgSort{axis, descending, in[0].dim(axis)}, in), axis, 0, count)};
}

}  // namespace transom
