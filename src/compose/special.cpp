#include "compose/special.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "compose/training.h"

namespace transom::compose {
namespace {

using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// B2, B4, ...: the coefficients of the asymptotic series of the gamma function's logarithm, up to simple factors.
constexpr double kBernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
/// From here on, those series are exact in float64.
constexpr int kAsymptotic = 10;

/// A smooth function of t in [-1, 1], as a Chebyshev series that is fitted here and cut where t's dtype stops caring.
Value fitted(Builder& b, Value t, FunctionRef<double(double)> function) {
  constexpr int kNodes = 96;
  std::vector<double> coefficients(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    const double sample = function(std::cos(pi * (node + 0.5) / kNodes));
    for (int k = 0; k < kNodes; ++k)
      coefficients[k] += sample * std::cos(pi * (k * (2 * node + 1) % (4 * kNodes)) / (2 * kNodes)) * 2 / kNodes;
  }
  const double negligible = std::abs(coefficients[0]) * (t.dtype() == DType::f64 ? 2e-15 : 1e-8);
  while (coefficients.size() > 2 && std::abs(coefficients.back()) < negligible) coefficients.pop_back();

  // Clenshaw's recurrence.
  const Value twice = b.mul(t, 2);
  Value next = b.scalar(t.dtype(), coefficients.back());
  Value after_next = b.scalar(t.dtype(), 0);
  for (size_t k = coefficients.size() - 2; k > 0; --k)
    after_next = std::exchange(next, b.add(b.mul(twice, next), b.sub(coefficients[k], after_next)));
  return b.add(b.mul(t, next), b.sub(coefficients[0] / 2, after_next));
}

/// The same for x from 0 to `end`, which may be infinite. Half of the resolution goes to the x below about `knee`.
Value fitted_from_zero(Builder& b, Value x, double knee, double end, FunctionRef<double(double)> function) {
  const double stretch = 2 * (1 + knee / end);
  const Value t = b.sub(stretch - 1, b.div(stretch * knee, b.add(std::isinf(end) ? x : b.min(x, end), knee)));
  return fitted(b, t, [&](double at) { return function(knee * (at + 1) / (stretch - 1 - at)); });
}

double exact_erfcx(double x) {
  if (x < 2) return std::exp(x * x) * std::erfc(x);
  double fraction = x;
  for (int k = 100; k > 0; --k) fraction = x + 0.5 * k / fraction;
  return std::numbers::inv_sqrtpi / fraction;
}

/// erfinv(x) / x, where 1 - x^2 = exp(-depth^2).
double exact_erfinv_ratio(double depth) {
  const double x = std::sqrt(-std::expm1(-depth * depth));
  const double log_tail = -depth * depth - std::log1p(x);
  double low = 0;
  double high = depth + 1;
  for (int round = 0; round < 80; ++round) {
    const double y = (low + high) / 2;
    const bool is_short = x < 0.5 ? std::erf(y) < x : std::log(exact_erfcx(y)) - y * y > log_tail;
    (is_short ? low : high) = y;
  }
  return low / x;
}

double exact_scaled_bessel_i(double x, int order) {
  const bool is_far = x > 25;
  double term = is_far ? 1 / std::sqrt(2 * pi * x) : std::exp(-x) * std::pow(x / 2, order);
  double sum = term;
  for (int k = 1; k < (is_far ? 30 : 80); ++k) {
    term *= is_far ? ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x) : x * x / (4 * k * (k + order));
    sum += term;
  }
  return sum;
}

/// erfcx(|x|). Its users are smooth at zero, where they take it for erfcx(x), so its gradient there is that one's.
Value erfcx_of_size(Builder& b, Value x) {
  const Value size = is_training(b) ? b.select(b.less(x, 0), b.neg(x), x) : b.abs(x);
  return b.div(fitted_from_zero(b, size, 3, kInfinity, [](double at) { return exact_erfcx(at) * (at + 0.5); }),
               b.add(size, 0.5));
}

/// erfinv(x), given 1 - x^2 without cancellation.
Value erfinv_with_gap(Builder& b, Value x, Value gap) {
  constexpr double kDeepest = 28;  // exp(-28^2) is below the least float64.
  const Value depth = b.sqrt(b.abs(b.log(gap)));
  const Value ratio =
      fitted_from_zero(b, depth, 3, kDeepest, [](double at) { return exact_erfinv_ratio(at) / (at + 1); });
  return b.mul(b.mul(x, ratio), b.add(depth, 1));
}

/// The sum of B(2k) / divisor(2k) / z^(2k - 2), for k from 1.
Value bernoulli_series(Builder& b, Value z, double (*divisor)(int)) {
  const Value step = b.div(b.div(1, z), z);
  Value sum;
  for (int k = z.dtype() == DType::f64 ? static_cast<int>(std::size(kBernoulli)) : 2; k > 0; --k) {
    const Value coefficient = b.scalar(z.dtype(), kBernoulli[k - 1] / divisor(2 * k));
    sum = sum ? b.add(b.mul(sum, step), coefficient) : coefficient;
  }
  return sum;
}

/// pi x, less the nearest multiple of pi.
Value reduced_angle(Builder& b, Value x) { return b.mul(b.sub(x, b.unary(UnaryFn::round, x)), pi); }

/// For z of at least 1/2.
Value log_gamma_of_large(Builder& b, Value z) {
  // With its two zeros divided out, the function keeps its relative accuracy around them.
  const double low = std::log(0.5);
  const double half_width = (std::log(kAsymptotic) - low) / 2;
  const Value t = b.sub(b.div(b.sub(b.log(b.min(z, kAsymptotic)), low), half_width), 1);
  const Value quotient = fitted(b, t, [&](double at) {
    const double x = std::exp(low + (at + 1) * half_width);
    return std::lgamma(x) / ((x - 1) * (x - 2));
  });
  const Value leading = b.add(b.mul(b.sub(z, 0.5), b.sub(b.log(z), 1)), (std::log(2 * pi) - 1) / 2);
  const Value stirling = b.add(leading, b.div(bernoulli_series(b, z, [](int n) { return n * (n - 1.0); }), z));
  return b.select(b.less(z, kAsymptotic), b.mul(b.mul(b.sub(z, 1), b.sub(z, 2)), quotient), stirling);
}

}  // namespace

Value is_nan(Builder& b, Value x) {
  if (is_complex(x.dtype())) return b.not_equal(x, x);
  return is_float(x.dtype()) ? b.unary(UnaryFn::is_nan, x) : b.full(DType::boolean, x.shape(), 0);
}

Value is_infinite(Builder& b, Value x) {
  if (is_complex(x.dtype())) return b.logical_or(is_infinite(b, b.real(x)), is_infinite(b, b.imag(x)));
  return is_float(x.dtype()) ? b.equal(b.abs(x), kInfinity) : b.full(DType::boolean, x.shape(), 0);
}

Value is_negative(Builder& b, Value x) {
  return is_float(x.dtype()) ? b.logical_or(b.less(x, 0), b.less(b.div(1, x), 0)) : b.less(x, 0);
}

Value log_add_exp(Builder& b, Value x, Value y) {
  // Equal infinities have no difference.
  const Value gap = b.select(b.equal(x, y), 0, b.abs(b.sub(x, y)));
  return b.add(b.max(x, y), b.unary(UnaryFn::log1p, b.exp(b.neg(gap))));
}

Value erfc(Builder& b, Value x) {
  const Value tail = b.mul(b.exp(b.neg(b.mul(x, x))), erfcx_of_size(b, x));
  return b.select(b.less(x, 0), b.sub(2, tail), tail);
}

Value erfcx(Builder& b, Value x) {
  const Value mirrored = erfcx_of_size(b, x);
  return b.select(b.less(x, 0), b.sub(b.mul(b.exp(b.mul(x, x)), 2), mirrored), mirrored);
}

Value erfinv(Builder& b, Value x) { return erfinv_with_gap(b, x, b.mul(b.sub(1, x), b.add(x, 1))); }

Value normal_cdf(Builder& b, Value x) { return b.mul(b.add(b.unary(UnaryFn::erf, b.div(x, sqrt2)), 1), 0.5); }

Value log_normal_cdf(Builder& b, Value x) {
  const Value t = b.div(x, sqrt2);
  const Value left = b.sub(b.log(b.mul(erfcx_of_size(b, t), 0.5)), b.mul(t, t));
  return b.select(b.less(x, 0), left, b.unary(UnaryFn::log1p, b.mul(erfc(b, t), -0.5)));
}

Value normal_quantile(Builder& b, Value p) {
  return b.mul(erfinv_with_gap(b, b.sub(b.mul(p, 2), 1), b.mul(b.mul(p, 4), b.sub(1, p))), sqrt2);
}

Value log_gamma(Builder& b, Value x) {
  const Value reflects = b.less(x, 0.5);
  const Value direct = log_gamma_of_large(b, b.select(reflects, b.sub(1, x), x));
  const Value reflected = b.sub(b.sub(std::log(pi), b.log(b.abs(b.sin(reduced_angle(b, x))))), direct);
  return b.select(is_infinite(b, x), kInfinity, b.select(reflects, reflected, direct));
}

Value digamma(Builder& b, Value x) {
  const Value reflects = b.less(x, 0);
  Value z = b.select(reflects, b.sub(1, x), x);
  // digamma(z) = digamma(z + 1) - 1 / z leads to where the series holds.
  const Value steps = b.add(b.unsqueeze(z, z.rank()), b.cast(b.iota(kAsymptotic), z.dtype()));
  const Value skipped = b.reshape(b.reduce(ReduceFn::sum, b.div(1, steps), {z.rank()}), z.shape());
  z = b.add(z, kAsymptotic);
  const Value series = b.div(b.add(b.div(bernoulli_series(b, z, [](int n) { return n * 1.0; }), z), 0.5), z);
  const Value direct = b.sub(b.sub(b.log(z), series), skipped);
  const Value angle = reduced_angle(b, x);
  const Value reflected = b.select(b.equal(angle, 0), kNan, b.sub(direct, b.div(pi, b.unary(UnaryFn::tan, angle))));
  return b.select(b.equal(x, 0), b.div(-1, x), b.select(reflects, reflected, direct));
}

Value scaled_bessel_i(Builder& b, Value x, int order) {
  // What is fitted is divided by the decay at infinity and, for order 1, by the zero at the origin.
  const Value size = b.abs(x);
  const Value level = fitted_from_zero(b, size, 5, kInfinity, [&](double at) {
    return exact_scaled_bessel_i(at, order) * std::sqrt(at + 1) * (order == 0 ? 1 : 1 + 1 / at);
  });
  const Value even = b.div(level, b.sqrt(b.add(size, 1)));
  return order == 0 ? even : b.select(is_infinite(b, x), 0, b.mul(even, b.div(x, b.add(size, 1))));
}

}  // namespace transom::compose
