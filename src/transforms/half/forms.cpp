#include "transforms/half/forms.h"

#include <cmath>

#include "transforms/activations.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::half {
namespace {

using namespace patterns;

/// The root of `power` as a norm, or an absent value.
Value root_as_norm(Builder& b, Value power) {
  if (const std::optional<WithNumber> floored = with_number(power, BinaryFn::max); floored && floored->number >= 0) {
    const Value norm = root_as_norm(b, floored->value);
    return norm ? b.max(norm, std::sqrt(floored->number)) : Value();
  }
  const std::optional<SumOfSquares> squares = as_sum_of_squares(power);
  if (!squares) return {};
  // The maximum of no elements, which the safe form takes, is an error.
  for (const int64_t axis : squares->reduce.axes) {
    if (!b.proves(less(0, squares->x.dim(axis)))) return {};
  }
  const VectorNorm norm{squares->reduce.axes, squares->reduce.fn == ReduceFn::mean, squares->epsilon / squares->factor};
  return b.reshape(b.mul(b.build(norm, {squares->x}), std::sqrt(squares->factor)), power.shape());
}

Value through_reshape(Value x) { return x.produced_by<Reshape>() != nullptr ? operand(x) : x; }

/// sum(x * y) / (norm(x) * norm(y)) as the sum of the product of the two unit vectors.
Value cosine_similarity(Builder& b, Value dividend, Value divisor) {
  const Value total = through_reshape(dividend);
  const auto* sum = total.produced_by<Reduce>();
  if (sum == nullptr || sum->fn != ReduceFn::sum || !is_binary(operand(total), BinaryFn::mul)) return {};
  if (!is_binary(divisor, BinaryFn::mul)) return {};
  Values units;
  for (const Value factor : divisor.node().inputs) {
    const Value norm = through_reshape(factor);
    const auto* op = norm.produced_by<VectorNorm>();
    if (op == nullptr || op->axes != sum->axes || factor.shape() != dividend.shape() || norm.shape() != total.shape())
      return {};
    units.push_back(b.div(operand(norm), norm));
  }
  const Values vectors{operand(units[0]), operand(units[1])};
  const Values& factors = operand(total).node().inputs;
  if (factors != vectors && factors != Values{vectors[1], vectors[0]}) return {};
  return b.reshape(b.build(*sum, {b.mul(units[0], units[1])}), dividend.shape());
}

Value safe_form(Builder& b, const Op& op, const Values& in) {
  if (op == Unary{UnaryFn::sqrt}) return root_as_norm(b, in[0]);
  if (op == Binary{BinaryFn::div}) return cosine_similarity(b, in[0], in[1]);
  if (op == Binary{BinaryFn::mul}) return recognize_tanh_gelu(b, in);
  const bool is_inverse_root =
      op == Unary{UnaryFn::rsqrt} ||
      (op == Binary{BinaryFn::pow} && scalar_of(in[1]) == -0.5 && in[1].rank() <= in[0].rank());
  const Value norm = is_inverse_root ? root_as_norm(b, in[0]) : Value();
  return norm ? b.div(1, norm) : Value();
}

}  // namespace

Graph use_safe_forms(const Graph& graph) {
  return rebuild(graph, simplify_node, [](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    const Value safe = safe_form(b, old.op, in);
    return safe ? std::optional(Values{safe}) : std::nullopt;
  });
}

}  // namespace transom::half
