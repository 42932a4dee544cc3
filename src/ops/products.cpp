#include "ops/products.h"

#include "ops/builder.h"
#include "ops/type_rule.h"

namespace transom {

Types MatMul::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  const DType dtype = rule.common_dtype();
  TypeRule::expect_kind(dtype, DKind::integer, DKind::complex);
  const Shape& a = rule.input(0).shape;
  const Shape& b = rule.input(1).shape;
  check(a.rank() >= 2 && b.rank() >= 2, "needs matrices, got {} and {}", a, b);
  const auto rows = [](const Shape& shape, bool transposed) { return shape[shape.rank() - (transposed ? 1 : 2)]; };
  rule.unify(rows(a, !transpose_a), rows(b, transpose_b));
  const Shape batch = rule.broadcast(a.first(a.rank() - 2), b.first(b.rank() - 2));
  return {{dtype, batch.followed_by({rows(a, transpose_a), rows(b, !transpose_b)})}};
}

std::optional<Values> MatMul::decompose(Builder& b, const Values& in) const {
  if (!transpose_a && !transpose_b) return std::nullopt;
  const auto plain = [&](Value x, bool transposed) {
    return transposed ? b.swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  return Values{b.build(MatMul{}, {plain(in[0], transpose_a), plain(in[1], transpose_b)})};
}

Types Linear::types(TypeRule& rule) const {
  rule.expect_inputs(2, 3);
  const DType dtype = rule.common_dtype();
  TypeRule::expect_kind(dtype, DKind::integer, DKind::complex);
  const Shape& x = rule.input(0).shape;
  const Shape& weight = rule.input(1).shape;
  check(x.rank() >= 2 && weight.rank() == 2, "cannot apply a weight of {} to {}", weight, x);
  rule.unify(x.back(), weight[1]);
  if (rule.input_count() == 3) rule.unify(rule.input(2).shape, {weight[0]});
  return {{dtype, x.with(x.rank() - 1, weight[0])}};
}

std::optional<Values> Linear::decompose(Builder& b, const Values& in) const {
  const Value product = b.build(MatMul{.transpose_b = true}, {in[0], in[1]});
  return Values{in.size() == 3 ? b.add(product, in[2]) : product};
}

}  // namespace transom
