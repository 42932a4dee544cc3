// `torch.special`, and the pointwise functions that take more than a few ops.

#include "compose/special.h"

#include <cmath>
#include <numbers>

#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

/// Like PyTorch, this computes in float32 at least.
template <Value (*kFunction)(Builder&, Value)>
Argument special(Call& c) {
  const Value x = inexact_self(c);
  return c.b.cast(kFunction(c.b, c.b.cast(x, promote_types(x.dtype(), DType::f32))), x.dtype());
}

template <int kOrder>
Value scaled_bessel(Builder& b, Value x) {
  return compose::scaled_bessel_i(b, x, kOrder);
}

template <int kOrder>
Value bessel(Builder& b, Value x) {
  return b.mul(scaled_bessel<kOrder>(b, x), b.exp(b.abs(x)));
}

Value sinc(Builder& b, Value x) { return b.select(b.equal(x, 0), 1, b.div(b.sin(b.mul(x, pi)), b.mul(x, pi))); }

Value entropy(Builder& b, Value x) {
  return b.select(b.less(x, 0), -kInfinity, b.select(b.equal(x, 0), 0, b.neg(b.mul(x, b.log(x)))));
}

Argument logit(Call& c) {
  Builder& b = c.b;
  Value x = inexact_self(c);
  if (const double eps = c.has("eps") ? c.number("eps") : -1; eps >= 0)
    x = b.select(b.less(x, eps), eps, b.select(b.greater(x, 1 - eps), 1 - eps, x));
  return b.log(b.div(x, b.sub(1, x)));
}

template <UnaryFn kLogarithm>
Argument times_logarithm(Call& c) {
  Builder& b = c.b;
  const auto [x, y] = promoted(c, true);
  return b.select(b.logical_and(b.equal(x, 0), b.equal(y, y)), 0, b.mul(x, b.unary(kLogarithm, y)));
}

template <bool kBinary>
Argument log_add_exp(Call& c) {
  const auto [x, y] = promoted(c, true);
  if (!kBinary) return compose::log_add_exp(c.b, x, y);
  return c.b.div(compose::log_add_exp(c.b, c.b.mul(x, ln2), c.b.mul(y, ln2)), ln2);
}

Argument multivariate_log_gamma(Call& c) {
  Builder& b = c.b;
  const Value x = inexact_self(c);
  const double p = c.number("p");
  const Value halves = b.mul(b.cast(b.iota(c.size("p")), x.dtype()), 0.5);
  const Value terms = compose::log_gamma(b, b.sub(b.unsqueeze(x, x.rank()), halves));
  return b.add(b.reshape(b.reduce(ReduceFn::sum, terms, {x.rank()}), x.shape()), p * (p - 1) / 4 * std::log(pi));
}

/// x / 2^exponent in two steps, since the power itself may be out of range.
Value halved(Builder& b, Value x, Value exponent) {
  const Value part = b.floor(b.mul(exponent, 0.5));
  return b.mul(b.mul(x, b.pow(0.5, part)), b.pow(0.5, b.sub(exponent, part)));
}

Argument frexp(Call& c) {
  Builder& b = c.b;
  const Value x = c.operand("self", promote_types(c.self().dtype(), DType::f32));
  const Value is_ordinary = b.logical_and(b.greater(b.abs(x), 0), b.less(b.abs(x), kInfinity));
  const Value size = b.select(is_ordinary, b.abs(x), 0.5);
  // The logarithm is too coarse to tell the two sides of a power of two apart, so it only names the nearest one.
  const Value nearest = b.floor(b.add(b.div(b.log(size), ln2), 0.5));
  const Value exponent = b.add(nearest, b.cast(b.less_equal(1, halved(b, size, nearest)), x.dtype()));
  return Values{b.cast(halved(b, x, exponent), c.self().dtype()), b.cast(exponent, DType::i32)};
}

Argument ldexp(Call& c) {
  const auto [x, exponent] = promoted(c, true);
  return halved(c.b, x, c.b.neg(exponent));
}

constexpr AtenOp kOps[] = {
    {"erfc|special_erfc(self)", special<compose::erfc>},
    {"special_erfcx(self)", special<compose::erfcx>},
    {"erfinv|special_erfinv(self)", special<compose::erfinv>},
    {"special_ndtr(self)", special<compose::normal_cdf>},
    {"special_log_ndtr(self)", special<compose::log_normal_cdf>},
    {"special_ndtri(self)", special<compose::normal_quantile>},
    {"lgamma|special_gammaln(self)", special<compose::log_gamma>},
    {"mvlgamma|special_multigammaln(self, p)", multivariate_log_gamma},
    {"digamma|special_digamma|special_psi(self)", special<compose::digamma>},
    {"i0|special_i0|special_modified_bessel_i0(self)", special<bessel<0>>},
    {"special_i1|special_modified_bessel_i1(self)", special<bessel<1>>},
    {"special_i0e(self)", special<scaled_bessel<0>>},
    {"special_i1e(self)", special<scaled_bessel<1>>},
    {"sinc|special_sinc(self)", special<sinc>},
    {"special_entr(self)", special<entropy>},
    {"logit|special_logit(self, eps=None)", logit},
    {"xlogy|special_xlogy(self, other)", times_logarithm<UnaryFn::log>},
    {"special_xlog1py(self, other)", times_logarithm<UnaryFn::log1p>},
    {"logaddexp(self, other)", log_add_exp<false>},
    {"logaddexp2(self, other)", log_add_exp<true>},
    {"frexp(self)", frexp},
    {"ldexp(self, other)", ldexp},
};

}  // namespace

Family special_ops() { return {"Special functions", kOps}; }

}  // namespace transom::torch
