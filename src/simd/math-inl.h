// Elementary functions of vectors, right for every float including infinities and NaN. Highway's own hold only inside
// a range. The polynomials are minimax fits, with errors below a float's rounding.
#if defined(TRANSOM_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_MATH_INL_H
#undef TRANSOM_MATH_INL_H
#else
#define TRANSOM_MATH_INL_H
#endif

#include <limits>
#include <numbers>

#include "simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// c0 + c1 x + c2 x² + ...
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
  }
}

HWY_INLINE Vector power_of_two(IntegerVector n) { return from_bits(hn::ShiftLeft<23>(n + splat_bits(127))); }

/// e^x over 2^n, for the whole n that is nearest to x / ln 2.
HWY_INLINE Vector exp_near_one(Vector x, Vector n) {
  // ln 2 comes in two parts, the first of which multiplies exactly.
  const Vector rest = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return polynomial(rest, 1, 1.0F, 0.5F, 0.166665189F, 0.0416662068F, 0.00836890271F, 0.00139504746F);
}

/// 2^32 e^x, for x that is not positive. That is zero or a normal float, and so is cheaper than e^x.
HWY_INLINE Vector lifted_exp(Vector x) {
  const Vector lever = splat(kRounder + 127 + 32);
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), lever);
  const Vector power = from_bits(hn::ShiftLeft<23>(bits_of(shifted)));
  return hn::IfThenZeroElse(x < splat(-103.9F), exp_near_one(x, shifted - lever) * power);
}

HWY_INLINE Vector exp(Vector x) {
  // Masked attention scores are common, and a multiplication that underflows is slow.
  const auto vanishes = x < splat(-103.9F);
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(x > splat(89), splat(89), x));
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Vector near_one = exp_near_one(x, shifted - splat(kRounder));
  // In two steps, since 2^n alone may not be a normal float.
  const IntegerVector whole = bits_of(shifted) - bits_of(splat(kRounder));
  const IntegerVector half = hn::ShiftRight<1>(whole);
  return hn::IfThenZeroElse(vanishes, near_one * power_of_two(half) * power_of_two(whole - half));
}

HWY_INLINE Vector log(Vector x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const IntegerVector bits = bits_of(hn::IfThenElse(subnormal, x * splat(0x1p24F), x));
  // x = 2^n (1 + f), with f between -1/3 and 1/3.
  const IntegerVector whole = hn::ShiftRight<23>(bits - bits_of(splat(2.0F / 3)));
  const Vector f = from_bits(bits - hn::ShiftLeft<23>(whole)) - splat(1);
  const Vector n = hn::ConvertTo(Tag(), whole) - hn::IfThenElseZero(subnormal, splat(24));
  const Vector bend = polynomial(f, -0.499999444F, 0.333331139F, -0.250073497F, 0.200157541F, -0.164233868F,
                                 0.13924737F, -0.153533125F, 0.143589962F);
  const Vector ordinary = hn::MulAdd(n, splat(std::numbers::ln2_v<float>), hn::MulAdd(f * f, bend, f));
  const Vector beyond = hn::IfThenElse(x < zeros(), splat(std::numeric_limits<float>::quiet_NaN()),
                                       hn::IfThenElse(x == zeros(), splat(-kInfinity), x));
  return hn::IfThenElse(hn::And(x > zeros(), x < splat(kInfinity)), ordinary, beyond);
}

HWY_INLINE Vector log1p(Vector x) {
  // The quotient undoes the rounding of the sum.
  const Vector sum = x + splat(1);
  return hn::IfThenElse(hn::Or(sum == splat(1), x == splat(kInfinity)), x, log(sum) * (x / (sum - splat(1))));
}

/// Cheaper than `exp`, since small powers vanish beside the one. It is infinite from 2^127.5 on.
HWY_INLINE Vector one_plus_exp(Vector x) {
  x = clamp(x, splat(-30), splat(89));
  const Vector lever = splat(kRounder + 127);
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), lever);
  return hn::MulAdd(exp_near_one(x, shifted - lever), from_bits(hn::ShiftLeft<23>(bits_of(shifted))), splat(1));
}

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / one_plus_exp(hn::Neg(x)); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small = x * polynomial(x * x, 1, -0.33333295F, 0.13331725F, -0.0537598194F, 0.0206969F, -0.00576319036F);
  const Vector large = splat(1) - splat(2) / one_plus_exp(size + size);
  return hn::IfThenElse(size < splat(0.625F), small, hn::CopySign(large, x));
}

/// The chance that a standard normal variable exceeds `size`, which is not negative. Zero for NaN.
HWY_INLINE Vector normal_tail(Vector size) {
  const Vector exponent = polynomial(size, -1, -1.15110825F, -0.459169328F, -0.0526468102F, 0.00732024387F,
                                     -0.00035696692F, -8.82348449e-05F, 1.79371639e-05F, -1.02694779e-06F);
  const Vector shifted = exponent + splat(kRounder);
  const Vector near_one = polynomial(exponent - (shifted - splat(kRounder)), 1, 0.693147214F, 0.240222376F,
                                     0.0555030918F, 0.00967173722F, 0.00134070477F);
  return hn::IfThenElseZero(size < splat(6), from_bits(bits_of(near_one) + hn::ShiftLeft<23>(bits_of(shifted))));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector small =
      x * polynomial(x * x, 1.12837916F, -0.376126038F, 0.112831428F, -0.0268221085F, 0.00508743974F, -6.54959595e-4F);
  const Vector large = hn::MulAdd(normal_tail(size * splat(std::numbers::sqrt2_v<float>)), splat(-2), splat(1));
  return hn::IfThenElse(size > splat(0.8F), hn::CopySign(large, x), small);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < zeros(), tail, splat(1) - tail);
}

HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kScale = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x * sigmoid(x * polynomial(x * x, kScale, kScale * 0.044715F));
}

/// sqrt(x² + y²), without squaring anything that could overflow.
HWY_INLINE Vector hypotenuse(Vector x, Vector y) {
  const auto x_is_longer = hn::Abs(x) > hn::Abs(y);
  const Vector longer = hn::Abs(hn::IfThenElse(x_is_longer, x, y));
  const Vector shorter = hn::Abs(hn::IfThenElse(x_is_longer, y, x));
  const Vector ratio = hn::IfThenElse(shorter == longer, splat(1), shorter / longer);
  const auto is_endless = hn::Or(longer == splat(kInfinity), shorter == splat(kInfinity));
  return hn::IfThenElse(is_endless, splat(kInfinity), longer * hn::Sqrt(hn::MulAdd(ratio, ratio, splat(1))));
}

/// The nearest float16, with ties to even.
HWY_INLINE Vector round_to_half(Vector x) {
  // Beside a number that is 2^13 times greater, a sum keeps eleven bits of x.
  const Vector size = hn::Abs(x);
  const Vector magnitude = clamp(hn::And(size, splat(kInfinity)), splat(0x1p-14F), splat(0x1p16F));
  const Vector lever = from_bits(bits_of(magnitude) + splat_bits(13 << 23));
  const Vector rounded = (size + lever) - lever;
  return hn::CopySign(hn::IfThenElse(rounded > splat(65504), splat(kInfinity), rounded), x);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
