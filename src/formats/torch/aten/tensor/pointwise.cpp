#include <cmath>
#include <limits>
#include <numbers>

#include "compose/special.h"
#include "compose/training.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

template <UnaryFn kFn>
Argument analytic(Call& c) {
  return c.b.unary(kFn, inexact_self(c));
}

template <UnaryFn kFn>
Argument rounding(Call& c) {
  return is_inexact(c.self().dtype()) ? c.b.unary(kFn, c.self()) : c.self();
}

template <BinaryFn kFn>
Argument binary(Call& c) {
  const auto [x, y] = promoted(c, kFn == BinaryFn::div || kFn == BinaryFn::atan2);
  const bool is_arithmetic = kFn == BinaryFn::mul || kFn == BinaryFn::min || kFn == BinaryFn::max;
  return is_arithmetic ? arithmetic(c.b, kFn, x, y) : c.b.binary(kFn, x, y);
}

Value scaled_by(Call& c, std::string_view factor, Value x) {
  const auto* whole = c[factor].as<Dim>();
  return whole != nullptr && *whole == 1 ? x : arithmetic(c.b, BinaryFn::mul, x, c.operand(factor, x.dtype()));
}

template <BinaryFn kFn, bool kSwapped = false>
Argument sum_with_alpha(Call& c) {
  const auto [x, y] = promoted(c);
  return arithmetic(c.b, kFn, kSwapped ? y : x, scaled_by(c, "alpha", kSwapped ? x : y));
}

Value truncated(Builder& b, Value x) { return b.select(b.less(x, 0), b.unary(UnaryFn::ceil, x), b.floor(x)); }

Value floor_divided(Builder& b, Value x, Value y) {
  if (is_integer(x.dtype())) return b.floor_div(x, y);
  // Through the remainder, as Python does: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
  const Value whole = b.unary(UnaryFn::round, b.div(b.sub(x, b.mod(x, y)), y));
  return b.select(b.equal(y, 0), b.div(x, y), whole);
}

Argument divide(Call& c) {
  const auto [x, y] = promoted(c, !c.has("rounding_mode"));
  if (!c.has("rounding_mode")) return c.b.div(x, y);
  if (c.text("rounding_mode") == "floor") return floor_divided(c.b, x, y);
  check(c.text("rounding_mode") == "trunc", "there is no rounding mode \"{}\"", c.text("rounding_mode"));
  return is_integer(x.dtype()) ? c.b.trunc_div(x, y) : truncated(c.b, c.b.div(x, y));
}

Argument power(Call& c) {
  const auto [x, y] = promoted(c);
  const bool is_real_number =
      c.at(1).as<double>() != nullptr || (c.at(1).as<Dim>() != nullptr && c.at(1).size().is_constant());
  const double exponent = is_real_number ? c.at(1).number() : 0;
  if (exponent == 2) return c.b.mul(x, x);
  if (exponent == 3) return c.b.mul(c.b.mul(x, x), x);
  return c.b.pow(x, y);
}

Argument clamp(Call& c) {
  Argument::List operands{c["self"]};
  bool fixed = true;
  for (const std::string_view bound : {"min", "max"}) {
    if (!c.has(bound)) continue;
    operands.push_back(c[bound]);
    fixed =
        fixed && (c[bound].as<double>() != nullptr || (c[bound].as<Dim>() != nullptr && c.size(bound).is_constant()));
  }
  const DType dtype = result_type(operands);
  Value x = c.operand("self", dtype);
  if (fixed && operands.size() == 3 && is_float(dtype) && c.number("min") <= c.number("max")) {
    return c.b.build(Activation{ActivationFn::clamp, c.number("min"), c.number("max")}, {x});
  }
  if (c.has("min")) x = arithmetic(c.b, BinaryFn::max, x, c.operand("min", dtype));
  return c.has("max") ? arithmetic(c.b, BinaryFn::min, x, c.operand("max", dtype)) : x;
}

Argument where(Call& c) {
  const DType dtype = result_type({c.at(1), c.at(2)});
  return c.b.select(c.operand("condition", DType::boolean), c.at(1).to_value(c.b, dtype), c.at(2).to_value(c.b, dtype));
}

/// `fmin` and `fmax`, which prefer a number to NaN.
template <BinaryFn kFn>
Argument extreme_number(Call& c) {
  const auto [x, y] = promoted(c);
  const Value either = arithmetic(c.b, kFn, x, y);
  if (!is_float(x.dtype())) return either;
  return c.b.select(compose::is_nan(c.b, x), y, c.b.select(compose::is_nan(c.b, y), x, either));
}

Argument copy_sign(Call& c) {
  const auto [x, y] = promoted(c, true);
  return c.b.mul(c.b.abs(x), c.b.select(compose::is_negative(c.b, y), c.b.scalar(x.dtype(), -1), 1));
}

Argument heaviside(Call& c) {
  const auto [x, at_zero] = promoted(c);
  return c.b.select(c.b.equal(x, 0), at_zero, c.b.cast(c.b.greater(x, 0), x.dtype()));
}

Argument float_power(Call& c) {
  const DType dtype = promote_types(result_type({c.at(0), c.at(1)}), DType::f64);
  return c.b.pow(c.at(0).to_value(c.b, dtype), c.at(1).to_value(c.b, dtype));
}

double largest_finite(DType dtype) {
  if (dtype == DType::f64) return std::numeric_limits<double>::max();
  return dtype == DType::f16 ? 65504 : dtype == DType::bf16 ? 0x1.fep127 : std::numeric_limits<float>::max();
}

Argument nan_to_num(Call& c) {
  const auto given = [&](std::string_view name, double fallback) { return c.has(name) ? c.number(name) : fallback; };
  const double largest = largest_finite(real_dtype(c.self().dtype()));
  const double replacements[] = {given("nan", 0), given("posinf", largest), given("neginf", -largest)};
  const auto clean = [&](Value x) {
    const Value finite =
        c.b.select(c.b.equal(x, -kInfinity), replacements[2], c.b.select(c.b.equal(x, kInfinity), replacements[1], x));
    return c.b.select(compose::is_nan(c.b, x), replacements[0], finite);
  };
  const Value x = c.self();
  if (is_complex(x.dtype())) return c.b.complex(clean(c.b.real(x)), clean(c.b.imag(x)));
  return is_float(x.dtype()) ? clean(x) : x;
}

Argument angle(Call& c) {
  const Value x = inexact_self(c);
  if (is_complex(x.dtype())) return c.b.binary(BinaryFn::atan2, c.b.imag(x), c.b.real(x));
  return c.b.select(compose::is_nan(c.b, x), x, c.b.mul(c.b.cast(c.b.less(x, 0), x.dtype()), pi));
}

Argument round(Call& c) {
  const double scale = std::pow(10.0, std::abs(c.number("decimals")));
  if (!is_float(c.self().dtype())) return c.self();
  const BinaryFn into = c.number("decimals") < 0 ? BinaryFn::div : BinaryFn::mul;
  const BinaryFn back = into == BinaryFn::div ? BinaryFn::mul : BinaryFn::div;
  return c.b.binary(back, c.b.unary(UnaryFn::round, c.b.binary(into, c.self(), scale)), scale);
}

template <BinaryFn kFn>
Argument add_scaled_combination(Call& c) {
  const DType dtype = result_type({c["self"], c["tensor1"], c["tensor2"]});
  return c.b.add(c.operand("self", dtype),
                 c.b.binary(kFn, scaled_by(c, "value", c.operand("tensor1", dtype)), c.operand("tensor2", dtype)));
}

Argument lerp(Call& c) {
  const auto [start, end] = promoted(c);
  return c.b.add(start, c.b.mul(c.operand("weight", start.dtype()), c.b.sub(end, start)));
}

Argument hypot(Call& c) {
  const auto [x, y] = promoted(c, true);
  const DType wide = promote_types(x.dtype(), DType::f32);
  return c.b.cast(c.b.abs(c.b.complex(c.b.cast(x, wide), c.b.cast(y, wide))), x.dtype());
}

Argument log1p(Call& c) {
  const Value x = inexact_self(c);
  return is_complex(x.dtype()) ? c.b.log(c.b.add(x, 1)) : c.b.unary(UnaryFn::log1p, x);
}

Argument expm1(Call& c) {
  const Value x = inexact_self(c);
  return is_complex(x.dtype()) ? c.b.sub(c.b.exp(x), 1) : c.b.unary(UnaryFn::expm1, x);
}

Argument polar(Call& c) {
  const Value size = c.tensor("abs");
  return c.b.complex(c.b.mul(size, c.b.cos(c.tensor("angle"))), c.b.mul(size, c.b.sin(c.tensor("angle"))));
}

constexpr AtenOp kOps[] = {
    {"add(self, other, alpha=1)", sum_with_alpha<BinaryFn::add>},
    {"sub|subtract(self, other, alpha=1)", sum_with_alpha<BinaryFn::sub>},
    {"rsub(self, other, alpha=1)", sum_with_alpha<BinaryFn::sub, true>},
    {"mul|multiply(self, other)", binary<BinaryFn::mul>},
    {"div|divide|true_divide(self, other, rounding_mode=None)", divide},
    {"floor_divide(self, other)",
     [](Call& c) -> Argument { return floor_divided(c.b, promoted(c).first, promoted(c).second); }},
    {"remainder(self, other)", binary<BinaryFn::mod>},
    {"fmod(self, other)", binary<BinaryFn::fmod>},
    {"pow(self, exponent)", power},
    {"square(self)",
     [](Call& c) -> Argument {
       const Value x = c.operand("self", result_type({c["self"], Argument::of(Dim(2))}));
       return c.b.mul(x, x);
     }},
    {"float_power(self, exponent)", float_power},
    {"fmin(self, other)", extreme_number<BinaryFn::min>},
    {"fmax(self, other)", extreme_number<BinaryFn::max>},
    {"minimum|min(self, other:tensor)", binary<BinaryFn::min>},
    {"maximum|max(self, other:tensor)", binary<BinaryFn::max>},
    {"atan2|arctan2(self, other)", binary<BinaryFn::atan2>},
    {"hypot(self, other)", hypot},
    {"addcmul(self, tensor1, tensor2, value=1)", add_scaled_combination<BinaryFn::mul>},
    {"addcdiv(self, tensor1, tensor2, value=1)", add_scaled_combination<BinaryFn::div>},
    {"lerp(self, end, weight)", lerp},
    {"clamp|clip(self, min=None, max=None)", clamp},
    {"clamp_min(self, min)", clamp},
    {"clamp_max(self, max)", clamp},
    {"where(condition, self, other)", where},
    {"masked_fill(self, mask, value)",
     [](Call& c) -> Argument { return c.b.select(c.tensor("mask"), c.operand("value", c.self().dtype()), c.self()); }},

    {"nan_to_num(self, nan=None, posinf=None, neginf=None)", nan_to_num},

    {"neg|negative(self)", [](Call& c) -> Argument { return c.b.neg(c.self()); }},
    {"abs|absolute(self)", [](Call& c) -> Argument { return c.b.abs(c.self()); }},
    {"sign|sgn(self)", [](Call& c) -> Argument { return sign_of(c.b, c.self()); }},
    {"copysign(self, other)", copy_sign},
    {"heaviside(self, values)", heaviside},
    {"floor(self)", rounding<UnaryFn::floor>},
    {"ceil(self)", rounding<UnaryFn::ceil>},
    {"round|special_round(self, decimals=0)", round},
    {"trunc|fix(self)",
     [](Call& c) -> Argument { return is_float(c.self().dtype()) ? truncated(c.b, c.self()) : c.self(); }},
    {"frac(self)", [](Call& c) -> Argument { return c.b.sub(c.self(), truncated(c.b, c.self())); }},
    {"reciprocal(self)", [](Call& c) -> Argument { return c.b.div(1, inexact_self(c)); }},
    {"sqrt(self)", analytic<UnaryFn::sqrt>},
    {"rsqrt(self)", analytic<UnaryFn::rsqrt>},
    {"exp(self)", analytic<UnaryFn::exp>},
    {"exp2|special_exp2(self)", [](Call& c) -> Argument { return c.b.pow(2, inexact_self(c)); }},
    {"expm1|special_expm1(self)", expm1},
    {"log(self)", analytic<UnaryFn::log>},
    {"log2(self)", [](Call& c) -> Argument { return c.b.div(c.b.log(inexact_self(c)), ln2); }},
    {"log10(self)", [](Call& c) -> Argument { return c.b.div(c.b.log(inexact_self(c)), ln10); }},
    {"log1p|special_log1p(self)", log1p},
    {"sin(self)", analytic<UnaryFn::sin>},
    {"cos(self)", analytic<UnaryFn::cos>},
    {"tan(self)", analytic<UnaryFn::tan>},
    {"asin|arcsin(self)", analytic<UnaryFn::asin>},
    {"acos|arccos(self)", analytic<UnaryFn::acos>},
    {"atan|arctan(self)", analytic<UnaryFn::atan>},
    {"sinh(self)", analytic<UnaryFn::sinh>},
    {"cosh(self)", analytic<UnaryFn::cosh>},
    {"tanh(self)", analytic<UnaryFn::tanh>},
    {"asinh|arcsinh(self)", analytic<UnaryFn::asinh>},
    {"acosh|arccosh(self)", analytic<UnaryFn::acosh>},
    {"atanh|arctanh(self)", analytic<UnaryFn::atanh>},
    {"erf|special_erf(self)", analytic<UnaryFn::erf>},
    {"sigmoid|special_expit(self)", analytic<UnaryFn::sigmoid>},
    {"deg2rad(self)", [](Call& c) -> Argument { return c.b.mul(inexact_self(c), pi / 180); }},
    {"rad2deg(self)", [](Call& c) -> Argument { return c.b.mul(inexact_self(c), 180 / pi); }},

    {"complex(real, imag)", [](Call& c) -> Argument { return c.b.complex(c.tensor("real"), c.tensor("imag")); }},
    {"polar(abs, angle)", polar},
    {"angle(self)", angle},
    {"conj_physical|_conj_physical(self)", [](Call& c) -> Argument { return c.b.conj(c.self()); }},
};

}  // namespace

Family pointwise_ops() { return {"Pointwise", kOps}; }

}  // namespace transom::torch
