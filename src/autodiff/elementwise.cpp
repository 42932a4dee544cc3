#include <cmath>
#include <numbers>

#include "autodiff/rules.h"
#include "ir/ops/training.h"

namespace transom::backward {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value square(Builder& b, Value x) { return b.mul(x, x); }
Value rsqrt(Builder& b, Value x) { return b.unary(UnaryFn::rsqrt, x); }
Value sigmoid(Builder& b, Value x) { return b.unary(UnaryFn::sigmoid, x); }

Value chained(const GradientContext& context, Value derivative) {
  return context.b.mul(context.cotangent(), context.b.conj(derivative));
}

/// For a derivative that can be infinite or NaN. Readers compute both sides of a `select`, and the side that is not
/// taken must not spoil the other.
Value chained_where_used(const GradientContext& context, Value derivative) {
  return context.b.select(context.b.equal(context.cotangent(), 0), 0, chained(context, derivative));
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

Value absolute_gradient(const GradientContext& context) {
  Builder& b = context.b;
  const Value x = context.operand();
  if (!is_complex(x.dtype())) return b.mul(context.cotangent(), b.unary(UnaryFn::sign, x));
  const Value size = b.select(b.equal(context.result(), 0), 1, context.result());
  const auto along = [&](Value part) { return b.mul(context.cotangent(), b.div(part, size)); };
  return b.complex(along(b.real(x)), along(b.imag(x)));
}

Value unary(const Unary& op, const GradientContext& context) {
  using enum UnaryFn;
  Builder& b = context.b;
  const Value g = context.cotangent();
  const Value x = context.operand();
  const Value y = context.result();
  switch (op.fn) {
    case neg: return b.neg(g);
    case abs: return absolute_gradient(context);
    case sqrt: return chained_where_used(context, b.div(0.5, y));
    case rsqrt: return chained_where_used(context, b.mul(b.mul(square(b, y), y), -0.5));
    case exp: return chained_where_used(context, y);
    case expm1: return chained_where_used(context, b.exp(x));
    case log: return chained_where_used(context, b.div(1, x));
    case log1p: return chained_where_used(context, b.div(1, b.add(x, 1)));
    case sin: return chained(context, b.cos(x));
    case cos: return chained(context, b.neg(b.sin(x)));
    case tan: return chained(context, b.add(square(b, y), 1));
    case asin: return chained_where_used(context, backward::rsqrt(b, b.sub(1, square(b, x))));
    case acos: return chained_where_used(context, b.neg(backward::rsqrt(b, b.sub(1, square(b, x)))));
    case atan: return b.div(g, b.add(square(b, x), 1));
    case sinh: return chained_where_used(context, b.unary(cosh, x));
    case cosh: return chained_where_used(context, b.unary(sinh, x));
    case tanh: return chained(context, b.sub(1, square(b, y)));
    case asinh: return chained(context, backward::rsqrt(b, b.add(square(b, x), 1)));
    case acosh: return chained_where_used(context, backward::rsqrt(b, b.sub(square(b, x), 1)));
    case atanh: return chained_where_used(context, b.div(1, b.sub(1, square(b, x))));
    case erf: return chained(context, b.mul(b.exp(b.neg(square(b, x))), 2 * inv_sqrtpi));
    case relu: return b.select(b.less_equal(y, 0), 0, g);
    case sigmoid: return chained(context, b.mul(y, b.sub(1, y)));
    case gelu: return chained(context, gelu_derivative(b, x));
    case gelu_tanh: return chained(context, gelu_tanh_derivative(b, x));
    case silu: {
      const Value gate = backward::sigmoid(b, x);
      return chained(context, b.add(gate, b.mul(y, b.sub(1, gate))));
    }
    case softplus: return chained(context, backward::sigmoid(b, x));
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

Value power_gradient(const GradientContext& context) {
  Builder& b = context.b;
  const Value base = context.input(0);
  const Value exponent = context.input(1);
  // x^0 is constant, and so is 0^y unless y is negative.
  if (context.position == 1) {
    const Value is_flat = b.logical_and(b.equal(base, 0), b.less_equal(0, b.real(exponent)));
    return chained_where_used(context, b.select(is_flat, 0, b.mul(context.result(), b.log(base))));
  }
  const Value derivative = b.mul(exponent, b.pow(base, b.sub(exponent, 1)));
  return chained_where_used(context, b.select(b.equal(exponent, 0), 0, derivative));
}

/// Equal operands share the gradient, unless the other is a fixed bound.
Value extreme_gradient(const GradientContext& context, bool is_max) {
  Builder& b = context.b;
  const Value own = context.operand();
  const Value other = context.input(1 - context.position);
  const Value g = context.cotangent();
  const Value share = scalar_of(other) ? g : b.select(b.equal(own, other), b.mul(g, 0.5), g);
  return b.select(is_max ? b.less(own, other) : b.less(other, own), 0, share);
}

Value binary(const Binary& op, const GradientContext& context) {
  using enum BinaryFn;
  Builder& b = context.b;
  const Value g = context.cotangent();
  const Value x = context.input(0);
  const Value y = context.input(1);
  const bool is_first = context.position == 0;
  switch (op.fn) {
    case add: return g;
    case sub: return is_first ? g : b.neg(g);
    case mul: return chained(context, is_first ? y : x);
    case div:
      if (scalar_of(y).value_or(0) != 0 && is_first) return b.div(g, y);
      return chained_where_used(context, b.div(is_first ? b.scalar(y.dtype(), 1) : b.neg(context.result()), y));
    case mod:
    case fmod: return is_first ? g : chained(context, b.unary(UnaryFn::round, b.div(b.sub(context.result(), x), y)));
    case pow: return power_gradient(context);
    case min:
    case max: return extreme_gradient(context, op.fn == max);
    case atan2: {
      const Value radius = b.add(square(b, x), square(b, y));
      return chained_where_used(context, b.select(b.equal(radius, 0), 0, b.div(is_first ? y : b.neg(x), radius)));
    }
    case complex: return is_first ? b.real(g) : b.imag(g);
    default: return {};
  }
}

Value select(const Select& /*op*/, const GradientContext& context) {
  return context.position == 1 ? context.b.select(context.input(0), context.cotangent(), 0)
                               : context.b.select(context.input(0), 0, context.cotangent());
}

Value cast(const Cast& /*op*/, const GradientContext& context) {
  return context.b.cast(context.cotangent(), context.operand().dtype());
}

Value activation(const Activation& op, const GradientContext& context) {
  Builder& b = context.b;
  const Value g = context.cotangent();
  const Value x = context.operand();
  const Value y = context.result();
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
Value identity(const T& /*op*/, const GradientContext& context) {
  return context.cotangent();
}

}  // namespace

Rules elementwise_rules() {
  return {rule<Unary, unary>(),           rule<Binary, binary>(),   rule<Select, select>(), rule<Cast, cast>(),
          rule<Activation, activation>(), rule<Detach, identity>(), rule<Watch, identity>()};
}

}  // namespace transom::backward
