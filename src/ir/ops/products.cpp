#include "ir/ops/products.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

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

Types Attention::types(TypeRule& rule) const {
  rule.expect_inputs(3, 4);
  const DType dtype = rule.common_dtype();
  TypeRule::expect_kind(dtype, DKind::floating, DKind::floating);
  const Shape& query = rule.input(0).shape;
  const Shape& key = rule.input(1).shape;
  const Shape& value = rule.input(2).shape;
  check(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2, "needs positions and a width, got {}, {} and {}",
        query, key, value);
  const auto leading = [](const Shape& shape) { return shape.first(shape.rank() - 2); };
  const auto positions = [](const Shape& shape) { return shape[shape.rank() - 2]; };
  rule.unify(query.back(), key.back());
  Shape scores = rule.broadcast(leading(query), leading(key)).followed_by({positions(query), positions(key)});
  if (rule.input_count() == 4) scores = rule.broadcast(scores, rule.input(3).shape);
  rule.unify(scores.back(), positions(value));
  return {{dtype, rule.broadcast(leading(scores), leading(value)).followed_by({positions(scores), value.back()})}};
}

std::optional<Values> Attention::decompose(Builder& b, const Values& in) const {
  // The query is scaled before the product, which keeps the scores small in half precision.
  const Value query = scale == 1 ? in[0] : b.mul(in[0], scale);
  Value scores = b.build(MatMul{.transpose_b = true}, {query, in[1]});
  if (in.size() == 4) scores = b.add(scores, in[3]);
  return Values{b.matmul(b.build(Softmax{scores.rank() - 1}, {scores}), in[2])};
}

}  // namespace transom
