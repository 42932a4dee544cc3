#include <cmath>
#include <numbers>

#include "ir/ops/training.h"
#include "autodiff/rules.h"

namespace transom::backward {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value square(Builder& b, Value x) { return b.mul(x, x); }
Value rsqrt(Builder& b, Value x) { return b.unary(UnaryFn::rsqrt, x); }
Value sigmoid(Builder& b, Value x) { return b.unary(UnaryFn::sigmoid, x); }

Value chained(const GradientContext& g, Value derivative) { return g.b.mul(g.cotangent(), g.b.conj(derivative)); }

/// For a derivative that can be infinite or NaN. Readers compute both sides of a `select`, and the side that is not
/// taken must not spoil the other.
Value chained_where_used(const GradientContext& g, Value derivative) {
  return g.b.select(g.b.equal(g.cotangent(), 0), 0, chained(g, derivative));
}

Value gelu_derivative(Builder& b, Value x) {
  const Value below = b.mul(b.add(b.unary(UnaryFn::erf, b.mul(x, 1 / sqrt2)), 1), 0.5);
  return b.add(below, b.mul(b.mul(x, b.exp(b.mul(square(b, x), -0.5))), inv_sqrtpi / sqrt2));
}

Value gelu_tanh_derivative(Builder& b, Value x) {
  constexpr double kCubic = 0.044715;
  // The function is x sigmoid(x (gain + gain kCubic x^2)).
  constexpr double kGain = 2 * sqrt2 * inv_sqrtpi;
  const auto times_x = [&](double cubic) { return b.mul(x, b.add(b.mul(square(b, x), kGain * cubic), kGain)); };
  const Value gate = sigmoid(b, times_x(kCubic));
  return b.mul(gate, b.add(b.mul(b.sub(1, gate), times_x(3 * kCubic)), 1));
}

Value absolute_gradient(const GradientContext& g) {
  Builder& b = g.b;
  const Value x = g.operand();
  if (!is_complex(x.dtype())) return b.mul(g.cotangent(), b.unary(UnaryFn::sign, x));
  const Value size = b.select(b.equal(g.result(), 0), 1, g.result());
  const auto along = [&](Value part) { return b.mul(g.cotangent(), b.div(part, size)); };
  return b.complex(along(b.real(x)), along(b.imag(x)));
}

Value unary(const Unary& op, const GradientContext& g) {
  using enum UnaryFn;
  Builder& b = g.b;
  const Value g = g.cotangent();
  const Value x = g.operand();
  const Value y = g.result();
  switch (op.fn) {
    case neg: return b.neg(g);
    case abs: return absolute_gradient(g);
    case sqrt: return chained_where_used(g, b.div(0.5, y));
    case rsqrt: return chained_where_used(g, b.mul(b.mul(square(b, y), y), -0.5));
    case exp: return chained_where_used(g, y);
    case expm1: return chained_where_used(g, b.exp(x));
    case log: return chained_where_used(g, b.div(1, x));
    case log1p: return chained_where_used(g, b.div(1, b.add(x, 1)));
    case sin: return chained(g, b.cos(x));
    case cos: return chained(g, b.neg(b.sin(x)));
    case tan: return chained(g, b.add(square(b, y), 1));
    case asin: return chained_where_used(g, backward::rsqrt(b, b.sub(1, square(b, x))));
    case acos: return chained_where_used(g, b.neg(backward::rsqrt(b, b.sub(1, square(b, x)))));
    case atan: return b.div(g, b.add(square(b, x), 1));
    case sinh: return chained_where_used(g, b.unary(cosh, x));
    case cosh: return chained_where_used(g, b.unary(sinh, x));
    case tanh: return chained(g, b.sub(1, square(b, y)));
    case asinh: return chained(g, backward::rsqrt(b, b.add(square(b, x), 1)));
    case acosh: return chained_where_used(g, backward::rsqrt(b, b.sub(square(b, x), 1)));
    case atanh: return chained_where_used(g, b.div(1, b.sub(1, square(b, x))));
    case erf: return chained(g, b.mul(b.exp(b.neg(square(b, x))), 2 * inv_sqrtpi));
    case relu: return b.select(b.less_equal(y, 0), 0, g);
    case sigmoid: return chained(g, b.mul(y, b.sub(1, y)));
    case gelu: return chained(g, gelu_derivative(b, x));
    case gelu_tanh: return chained(g, gelu_tanh_derivative(b, x));
    case silu: return chained(g, b.add(y, b.mul(backward::sigmoid(b, x), b.sub(1, y))));
    case softplus: return chained(g, backward::sigmoid(b, x));
    case real: return b.cast(g, x.dtype());
    case imag: return b.complex(b.scalar(g.dtype(), 0), g);
    case conj: return b.conj(g);
    case sign:
    case floor:
    case ceil:
    case round:
    case logical_not:
    case is_nan: break;
  }
  return {};
}

Value power_gradient(const GradientContext& g) {
  Builder& b = g.b;
  const Value base = g.input(0);
  const Value exponent = g.input(1);
  // x^0 and 0^y are constant.
  if (g.position == 1) return chained_where_used(g, b.select(b.equal(base, 0), 0, b.mul(g.result(), b.log(base))));
  const Value derivative = b.mul(exponent, b.pow(base, b.sub(exponent, 1)));
  return chained_where_used(g, b.select(b.equal(exponent, 0), 0, derivative));
}

/// Equal operands share the gradient, unless the other is a fixed bound.
Value extreme_gradient(const GradientContext& g, bool is_max) {
  Builder& b = g.b;
  const Value own = g.operand();
  const Value other = g.input(1 - g.position);
  const Value g = g.cotangent();
  const Value share = scalar_of(other) ? g : b.select(b.equal(own, other), b.mul(g, 0.5), g);
  return b.select(is_max ? b.less(own, other) : b.less(other, own), 0, share);
}

Value binary(const Binary& op, const GradientContext& g) {
  using enum BinaryFn;
  Builder& b = g.b;
  const Value g = g.cotangent();
  const Value x = g.input(0);
  const Value y = g.input(1);
  const bool is_first = g.position == 0;
  switch (op.fn) {
    case add: return g;
    case sub: return is_first ? g : b.neg(g);
    case mul: return chained(g, is_first ? y : x);
    case div:
      if (scalar_of(y).value_or(0) != 0 && is_first) return b.div(g, y);
      return chained_where_used(g, b.div(is_first ? b.scalar(y.dtype(), 1) : b.neg(g.result()), y));
    case mod:
    case fmod: return is_first ? g : chained(g, b.unary(UnaryFn::round, b.div(b.sub(g.result(), x), y)));
    case pow: return power_gradient(g);
    case min:
    case max: return extreme_gradient(g, op.fn == max);
    case atan2: {
      const Value radius = b.add(square(b, x), square(b, y));
      return chained_where_used(g, b.select(b.equal(radius, 0), 0, b.div(is_first ? y : b.neg(x), radius)));
    }
    case complex: return is_first ? b.real(g) : b.imag(g);
    default: return {};
  }
}

Value select(const Select& /*op*/, const GradientContext& g) {
  return g.position == 1 ? g.b.select(g.input(0), g.cotangent(), 0) : g.b.select(g.input(0), 0, g.cotangent());
}

Value cast(const Cast& /*op*/, const GradientContext& g) { return g.b.cast(g.cotangent(), g.operand().dtype()); }

Value activation(const Activation& op, const GradientContext& g) {
  Builder& b = g.b;
  const Value g = g.cotangent();
  const Value x = g.operand();
  const Value y = g.result();
  switch (op.fn) {
    case ActivationFn::clamp: return b.select(b.equal(x, y), g, 0);
    case ActivationFn::leaky_relu: return b.select(b.less(0, x), g, b.mul(g, op.alpha));
    case ActivationFn::elu: return b.select(b.less(0, x), g, b.mul(g, b.add(y, op.alpha)));
    case ActivationFn::hard_sigmoid: break;
  }
  return b.select(b.logical_and(b.less(0, y), b.less(y, 1)), b.mul(g, op.alpha), 0);
}

/// Of a `Detach`, only the carrier is ever asked about.
template <class T>
Value identity(const T& /*op*/, const GradientContext& g) {
  return g.cotangent();
}

}  // namespace

Rules elementwise_rules() {
  return {rule<Unary, unary>(),           rule<Binary, binary>(),   rule<Select, select>(), rule<Cast, cast>(),
          rule<Activation, activation>(), rule<Detach, identity>(), rule<Watch, identity>()};
}

}  // namespace transom::backward
