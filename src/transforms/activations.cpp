#include "transforms/activations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "transforms/patterns.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

using namespace patterns;

/// Whether `x` is a constant that is this number to the precision of float32, and that adds no axes to `beside`.
bool is_number(Value x, double number, Value beside) {
  return x.rank() <= beside.rank() && std::abs(scalar_of(x).value_or(0) / number - 1) < 1e-7;
}

/// What is added to or multiplied by `number` to give `x`, or an absent value.
Value beside_number(Value x, BinaryFn fn, double number) {
  for (size_t i = 0; is_binary(x, fn) && i < 2; ++i) {
    if (is_number(operand(x, i), number, operand(x, 1 - i))) return operand(x, 1 - i);
  }
  return {};
}

/// The x of `1 + erf(x / sqrt(2))`.
Value gate_argument(Value gate) {
  const Value erf = beside_number(gate, BinaryFn::add, 1);
  if (!erf || erf.node().op != Unary{UnaryFn::erf}) return {};
  const Value scaled = operand(erf);
  if (is_binary(scaled, BinaryFn::div) && is_number(operand(scaled, 1), std::numbers::sqrt2, operand(scaled)))
    return operand(scaled);
  return beside_number(scaled, BinaryFn::mul, 1 / std::numbers::sqrt2);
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

Value recognize_silu(Builder& b, const Values& in) {
  for (size_t i = 0; i < 2; ++i) {
    if (is_unary(in[i], UnaryFn::sigmoid) && operand(in[i]) == in[1 - i]) return b.unary(UnaryFn::silu, in[1 - i]);
  }
  return {};
}

}  // namespace

/// The product of x, one half and the gate, grouped in any way.
Value recognize_gelu(Builder& b, const Values& in) {
  for (size_t i = 0; i < 2; ++i) {
    if (!is_binary(in[i], BinaryFn::mul)) continue;
    const Values factors{operand(in[i], 0), operand(in[i], 1), in[1 - i]};
    for (const Value factor : factors) {
      const Value x = gate_argument(factor);
      const auto is_half = [&](Value other) { return is_number(other, 0.5, x); };
      if (x && std::ranges::count(factors, x) == 1 && std::ranges::any_of(factors, is_half))
        return b.unary(UnaryFn::gelu, x);
    }
  }
  return {};
}

/// A product of multiples of x and of its gate.
Value recognize_tanh_gelu(Builder& b, const Values& in) {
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

std::optional<Graph> with_whole_activations(const Graph& graph) {
  const auto is_gate = [](const Node& node) {
    return node.op == Unary{UnaryFn::erf} || node.op == Unary{UnaryFn::tanh} || node.op == Unary{UnaryFn::sigmoid};
  };
  if (!any_node(graph, is_gate)) return std::nullopt;
  const std::vector<int> uses = count_uses(graph);
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    // A gate that a gradient reads too would be computed twice.
    const auto ends_here = [&](Value factor) { return uses[factor.id()] == 1 && constant_of(factor) == nullptr; };
    if (old.op != Binary{BinaryFn::mul} || old.types[0].dtype != DType::f32 ||
        std::ranges::none_of(old.inputs, ends_here))
      return std::nullopt;
    for (const auto recognize : {recognize_gelu, recognize_tanh_gelu, recognize_silu}) {
      if (const Value whole = recognize(b, in); whole && whole.type() == old.types[0]) return Values{whole};
    }
    return std::nullopt;
  });
}

}  // namespace transom
