// Comparisons, tests of single numbers, and the ops on truth values and bits.

#include "compose/integers.h"
#include "compose/special.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

template <BinaryFn kFn, bool kSwapped = false>
Argument in_common_type(Call& c) {
  const auto [x, y] = promoted(c);
  return kSwapped ? c.b.binary(kFn, y, x) : c.b.binary(kFn, x, y);
}

template <Value (*kFunction)(Builder&, Value, Value)>
Argument of_integers(Call& c) {
  const auto [x, y] = promoted(c);
  return kFunction(c.b, x, y);
}

template <BinaryFn kFn>
Argument logical(Call& c) {
  return c.b.binary(kFn, c.operand("self", DType::boolean), c.operand("other", DType::boolean));
}

Value lcm(Builder& b, Value x, Value y) { return b.abs(b.mul(b.floor_div(x, b.max(compose::gcd(b, x, y), 1)), y)); }

Value is_finite(Builder& b, Value x) {
  return b.logical_not(b.logical_or(compose::is_nan(b, x), compose::is_infinite(b, x)));
}

template <int kSign>
Argument is_signed_infinity(Call& c) {
  return c.b.equal(inexact_self(c), kSign * kInfinity);
}

Value is_close(Call& c) {
  Builder& b = c.b;
  const auto [x, y] = promoted(c);
  const DType dtype = inexact(x.dtype());
  const Value error = b.abs(b.sub(b.cast(x, dtype), b.cast(y, dtype)));
  const Value allowed = b.add(b.mul(b.abs(b.cast(y, dtype)), c.number("rtol")), c.number("atol"));
  const Value close =
      b.logical_or(b.equal(x, y), b.logical_and(b.less(error, kInfinity), b.less_equal(error, allowed)));
  return c.flag("equal_nan") ? b.logical_or(close, b.logical_and(compose::is_nan(b, x), compose::is_nan(b, y))) : close;
}

/// Whether all are true, as a Python bool.
Argument all_true(Builder& b, Value flags) {
  const Value exceptions = count_true(b, b.flatten(b.logical_not(flags)), {0});
  return Argument::of(equal(b.to_sizes(b.min(exceptions, 1), {0, 1})[0], 0));
}

Argument are_equal(Call& c) {
  const auto [x, y] = promoted(c);
  bool may_match = x.rank() == y.rank();
  for (int axis = 0; may_match && axis < x.rank(); ++axis)
    may_match = c.b.prove(equal(x.dim(axis), y.dim(axis))) != Truth::no;
  if (!may_match) return Argument::of(false);
  for (int axis = 0; axis < x.rank(); ++axis) c.b.unify(x.dim(axis), y.dim(axis));
  return all_true(c.b, c.b.equal(x, y));
}

constexpr AtenOp kOps[] = {
    {"eq(self, other)", in_common_type<BinaryFn::equal>},
    {"ne|not_equal(self, other)", in_common_type<BinaryFn::not_equal>},
    {"lt|less(self, other)", in_common_type<BinaryFn::less>},
    {"le|less_equal(self, other)", in_common_type<BinaryFn::less_equal>},
    {"gt|greater(self, other)", in_common_type<BinaryFn::less, true>},
    {"ge|greater_equal(self, other)", in_common_type<BinaryFn::less_equal, true>},
    {"isclose(self, other, rtol=1e-5, atol=1e-8, equal_nan=False)", [](Call& c) -> Argument { return is_close(c); }},
    {"allclose(self, other, rtol=1e-5, atol=1e-8, equal_nan=False)",
     [](Call& c) { return all_true(c.b, is_close(c)); }},
    {"equal(self, other)", are_equal},

    {"isnan(self)", [](Call& c) -> Argument { return compose::is_nan(c.b, c.self()); }},
    {"isinf(self)", [](Call& c) -> Argument { return compose::is_infinite(c.b, c.self()); }},
    {"isposinf(self)", is_signed_infinity<1>},
    {"isneginf(self)", is_signed_infinity<-1>},
    {"isfinite(self)", [](Call& c) -> Argument { return is_finite(c.b, c.self()); }},
    {"isreal(self)", [](Call& c) -> Argument { return c.b.equal(c.b.imag(c.self()), 0); }},
    {"signbit(self)", [](Call& c) -> Argument { return compose::is_negative(c.b, c.self()); }},

    {"logical_and(self, other)", logical<BinaryFn::bit_and>},
    {"logical_or(self, other)", logical<BinaryFn::bit_or>},
    {"logical_xor(self, other)", logical<BinaryFn::bit_xor>},
    {"logical_not(self)", [](Call& c) -> Argument { return c.b.logical_not(c.operand("self", DType::boolean)); }},
    {"bitwise_and|__and__(self, other)", in_common_type<BinaryFn::bit_and>},
    {"bitwise_or|__or__(self, other)", in_common_type<BinaryFn::bit_or>},
    {"bitwise_xor|__xor__(self, other)", in_common_type<BinaryFn::bit_xor>},
    {"bitwise_not(self)",
     [](Call& c) -> Argument {
       return c.self().dtype() == DType::boolean ? c.b.logical_not(c.self()) : c.b.sub(-1, c.self());
     }},
    {"bitwise_left_shift|__lshift__(self, other)", of_integers<compose::shift_left>},
    {"bitwise_right_shift|__rshift__(self, other)", of_integers<compose::shift_right>},
    {"gcd(self, other)", of_integers<compose::gcd>},
    {"lcm(self, other)", of_integers<lcm>},
};

}  // namespace

Family logic_ops() { return {"Comparisons, logic and bits", kOps}; }

}  // namespace transom::torch
