#include "ir/size_algebra.h"

#include <cmath>

#include "tensor/dtype.h"

namespace transom {
namespace {

constexpr auto kProvesByRanges = [](const Condition& condition) { return proves(condition); };

SizeValue fraction(const Dim& numerator, const Dim& denominator) {
  if (const auto whole = exact_quotient(numerator, denominator)) return {*whole};
  const int64_t fixed = denominator.constant().value_or(0);
  return {numerator, denominator, fixed <= 0 || (fixed & (fixed - 1)) != 0};
}

}  // namespace

std::optional<SizeValue> SizeValue::of(double number) {
  constexpr int64_t kFinestFraction = 1024;
  // Files use whole floats this large for "to the end".
  constexpr double kLargestWhole = 0x1p31;
  constexpr double kLargestExact = 0x1p24;
  for (int64_t denominator = 1; denominator <= kFinestFraction; denominator *= 2) {
    const double numerator = number * static_cast<double>(denominator);
    if (std::abs(numerator) <= (denominator == 1 ? kLargestWhole : kLargestExact) && numerator == std::floor(numerator))
      return SizeValue{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

SizeAlgebra::SizeAlgebra() : proves_(kProvesByRanges) {}

SizeAlgebra::Element SizeAlgebra::apply(UnaryFn fn, const SizeValue& x) const {
  const Dim& p = x.numerator;
  switch (fn) {
    case UnaryFn::neg: return SizeValue{-p, x.denominator, x.rounded};
    case UnaryFn::abs: return SizeValue{proves_(less_equal(0, p)) ? p : max(p, -p), x.denominator, x.rounded};
    case UnaryFn::sign: return SizeValue{max(min(p, 1), -1)};
    case UnaryFn::floor: return SizeValue{floor_div(p, x.denominator)};
    case UnaryFn::ceil: return SizeValue{ceil_div(p, x.denominator)};
    case UnaryFn::round: return x.denominator == 1 ? Element(x) : std::nullopt;
    case UnaryFn::logical_not: return x.claim ? decide(negation(*x.claim)) : SizeValue{1 - p};
    default: return std::nullopt;
  }
}

SizeAlgebra::Element SizeAlgebra::apply(BinaryFn fn, const SizeValue& x, const SizeValue& y, bool are_truths) const {
  const bool compares_with_whole = is_comparison(fn) && (x.is_whole() || y.is_whole());
  if ((x.rounded || y.rounded) && !compares_with_whole) return std::nullopt;
  const Dim common = x.denominator == y.denominator ? x.denominator : x.denominator * y.denominator;
  const Dim p = x.numerator * floor_div(common, x.denominator);
  const Dim q = y.numerator * floor_div(common, y.denominator);
  switch (fn) {
    case BinaryFn::add: return fraction(p + q, common);
    case BinaryFn::sub: return fraction(p - q, common);
    case BinaryFn::mul: return fraction(x.numerator * y.numerator, x.denominator * y.denominator);
    case BinaryFn::div: return proves_(less(0, q)) ? Element(fraction(p, q)) : std::nullopt;
    case BinaryFn::floor_div: return SizeValue{floor_div(p, q)};
    case BinaryFn::mod: return fraction(floor_mod(p, q), common);
    case BinaryFn::fmod: return fraction(truncated_remainder(p, q), common);
    case BinaryFn::min: return fraction(min(p, q), common);
    case BinaryFn::max: return fraction(max(p, q), common);
    case BinaryFn::pow: return common == 1 && q == 2 ? Element(SizeValue{p * p}) : std::nullopt;
    case BinaryFn::equal: return differ_in_sign(p, q) ? SizeValue{0} : decide(equal(p, q));
    case BinaryFn::not_equal: return differ_in_sign(p, q) ? SizeValue{1} : decide(not_equal(p, q));
    case BinaryFn::less: return decide(less(p, q));
    case BinaryFn::less_equal: return decide(less_equal(p, q));
    case BinaryFn::bit_and: return are_truths ? Element(SizeValue{min(p, q)}) : std::nullopt;
    case BinaryFn::bit_or: return are_truths ? Element(SizeValue{max(p, q)}) : std::nullopt;
    case BinaryFn::bit_xor: return are_truths ? Element(decide(not_equal(p, q))) : std::nullopt;
    default: return std::nullopt;
  }
}

SizeValue SizeAlgebra::convert(const SizeValue& x, DType dtype) const {
  if (dtype == DType::boolean) return decide(x.truth());
  return is_integer(dtype) && !x.is_whole() ? SizeValue{truncated(x.numerator, x.denominator)} : x;
}

SizeAlgebra::Element SizeAlgebra::select(const SizeValue& truth, const SizeValue& x, const SizeValue& y) {
  if (truth.numerator.is_constant()) return truth.numerator == 0 ? y : x;
  if (!x.is_whole() || !y.is_whole()) return std::nullopt;
  return SizeValue{y.numerator + truth.numerator * (x.numerator - y.numerator)};
}

SizeValue SizeAlgebra::decide(const Condition& condition) const {
  if (proves_(condition)) return {1};
  if (proves_(negation(condition))) return {0};
  return {.numerator = indicator(condition), .claim = condition};
}

/// Exporters compare every size with -1 before they expand to it.
bool SizeAlgebra::differ_in_sign(const Dim& size, const Dim& other) const {
  return proves_(less_equal(0, size)) && proves(less(other, 0));
}

Dim SizeAlgebra::truncated(const Dim& dividend, const Dim& positive) const {
  if (proves_(less_equal(0, dividend))) return floor_div(dividend, positive);
  return floor_div(max(dividend, 0), positive) - floor_div(max(-dividend, 0), positive);
}

/// With the sign of the dividend, as in C.
Dim SizeAlgebra::truncated_remainder(const Dim& dividend, const Dim& divisor) const {
  const Dim positive = proves_(less(0, divisor)) ? divisor : max(divisor, -divisor);
  if (proves_(less_equal(0, dividend))) return floor_mod(dividend, positive);
  return floor_mod(max(dividend, -dividend), positive) * (1 - 2 * indicator(less(dividend, 0)));
}

}  // namespace transom
