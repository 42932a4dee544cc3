#include "transforms/half/forms.h"

#include <array>
#include <cmath>
#include <numbers>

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

/// The coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

std::optional<Cubic> times(const Cubic& p, const Cubic& q) {
  Cubic product{};
  for (size_t i = 0; i < p.size(); ++i) {
    for (size_t j = 0; j < q.size(); ++j) {
      if (p[i] * q[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += p[i] * q[j];
    }
  }
  return product;
}

std::optional<Cubic> as_cubic(Value value, Value x, int depth_left = 6) {
  if (value == x) return Cubic{0, 1, 0, 0};
  if (const std::optional<double> number = scalar_of(value)) return Cubic{*number, 0, 0, 0};
  if (is_binary(value, BinaryFn::pow) && operand(value) == x && scalar_of(operand(value, 1)) == 3)
    return Cubic{0, 0, 0, 1};
  const bool is_sum = is_binary(value, BinaryFn::add);
  if (depth_left == 0 || (!is_sum && !is_binary(value, BinaryFn::mul))) return std::nullopt;
  std::optional<Cubic> p = as_cubic(operand(value, 0), x, depth_left - 1);
  const std::optional<Cubic> q = p ? as_cubic(operand(value, 1), x, depth_left - 1) : std::nullopt;
  if (!q) return std::nullopt;
  if (!is_sum) return times(*p, *q);
  for (size_t i = 0; i < p->size(); ++i) (*p)[i] += (*q)[i];
  return p;
}

/// Whether `gate` is 1 + tanh(sqrt(2 / pi) (x + 0.044715 x³)).
bool is_gelu_gate(Value gate, Value x) {
  const std::optional<WithNumber> sum = with_number(gate, BinaryFn::add);
  if (!sum || sum->number != 1 || !is_unary(sum->value, UnaryFn::tanh) || gate.shape() != x.shape()) return false;
  const std::optional<Cubic> found = as_cubic(operand(sum->value), x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  const auto is_near = [](double a, double b) { return std::abs(a / b - 1) < 1e-6; };
  return found && (*found)[0] == 0 && is_near((*found)[1], slope) && (*found)[2] == 0 &&
         is_near((*found)[3], 0.044715 * slope);
}

/// A product of multiples of x and of its gate.
Value tanh_gelu(Builder& b, const Values& in) {
  for (size_t i = 0; i < 2; ++i) {
    const WithNumber gate = as_multiple(in[1 - i]);
    const std::optional<WithNumber> halved = with_number(in[i], BinaryFn::mul);
    for (const WithNumber& x : {WithNumber{in[i], 1}, halved.value_or(WithNumber{in[i], 1})}) {
      if (is_gelu_gate(gate.value, x.value))
        return b.mul(b.unary(UnaryFn::gelu_tanh, x.value), 2 * x.number * gate.number);
    }
  }
  return {};
}

Value safe_form(Builder& b, const Op& op, const Values& in) {
  if (op == Unary{UnaryFn::sqrt}) return root_as_norm(b, in[0]);
  if (op == Binary{BinaryFn::div}) return cosine_similarity(b, in[0], in[1]);
  if (op == Binary{BinaryFn::mul}) return tanh_gelu(b, in);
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
