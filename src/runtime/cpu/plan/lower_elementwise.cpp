#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/sources.h"
#include "runtime/cpu/plan/lowering.h"

namespace transom {
namespace {

using kernels::simd::Function;

bool fits_formula(DType dtype) { return Lowering::has_fast_floats(dtype) || dtype == DType::boolean; }

Lowered compute(const Lowering& l, const Function& function) {
  const DType dtype = l.node.types[0].dtype;
  const bool fits = fits_formula(dtype) && std::ranges::all_of(l.node.inputs, fits_formula, &Value::dtype);
  if (!fits || !kernels::simd::is_vectorized(function)) return {};
  std::vector<View> operands;
  for (const Planes& operand : l.operands) operands.push_back(operand[0]);
  return {l.rounded(l.arrays.compute(function, operands, dtype == DType::boolean ? dtype : DType::f32))};
}

Lowered lower(const Lowering& l, const Unary& op) {
  if (l.operands[0].size() == 1) return compute(l, {.kind = Function::Kind::unary, .unary = op.fn});
  const View& re = l.operands[0][0];
  const View& im = l.operands[0][1];
  Arrays& a = l.arrays;
  switch (op.fn) {
    case UnaryFn::real: return {re};
    case UnaryFn::imag: return {im};
    case UnaryFn::conj: return {re, a.unary(UnaryFn::neg, im)};
    case UnaryFn::neg: return {a.unary(UnaryFn::neg, re), a.unary(UnaryFn::neg, im)};
    case UnaryFn::abs: return {a.compute({Function::Kind::hypotenuse}, {re, im})};
    default: return {};
  }
}

Lowered lower_complex(const Lowering& l, BinaryFn fn) {
  const Planes& x = l.operands[0];
  const Planes& y = l.operands[1];
  Arrays& a = l.arrays;
  if (fn == BinaryFn::add || fn == BinaryFn::sub) return {a.binary(fn, x[0], y[0]), a.binary(fn, x[1], y[1])};
  if (fn != BinaryFn::mul) return {};
  return {a.sub(a.mul(x[0], y[0]), a.mul(x[1], y[1])), a.add(a.mul(x[0], y[1]), a.mul(x[1], y[0]))};
}

/// The powers that are a few multiplications.
Lowered lower_power(const Lowering& l) {
  const std::optional<double> exponent = scalar_of(l.node.inputs[1]);
  if (!l.is_on_floats() || (exponent != 2 && exponent != 3)) return {};
  const View square = l.arrays.mul(l.in(0), l.in(0));
  return {l.rounded(exponent == 2 ? square : l.arrays.mul(square, l.in(0))).broadcast_to(l.shape())};
}

Lowered lower(const Lowering& l, const Binary& op) {
  if (l.operands[0].size() == 2) return lower_complex(l, op.fn);
  if (l.node.types[0].dtype == DType::c64)
    return {l.arrays.floats(l.in(0)).broadcast_to(l.shape()), l.arrays.floats(l.in(1)).broadcast_to(l.shape())};
  return op.fn == BinaryFn::pow ? lower_power(l) : compute(l, {.kind = Function::Kind::binary, .binary = op.fn});
}

Lowered lower(const Lowering& l, const Select& /*op*/) { return compute(l, {Function::Kind::select}); }

Lowered lower(const Lowering& l, const Cast& op) {
  const DType from = l.node.inputs[0].dtype();
  if (!fits_formula(from) && (from != DType::c64 || op.dtype != DType::f32)) return {};
  const View& x = l.in(0);
  switch (op.dtype) {
    case DType::f32: return {x};
    case DType::f16: return {x.dtype == DType::f32 ? l.rounded(x) : x};
    case DType::c64: return {l.arrays.floats(x), l.arrays.number(0).broadcast_to(x.shape)};
    case DType::boolean: return {l.arrays.binary(BinaryFn::not_equal, x, l.arrays.number(0), DType::boolean)};
    default: return {};
  }
}

}  // namespace

Lowered lower_elementwise(const Lowering& l) {
  return lower_as<Unary, Binary, Select, Cast>(l, [&](const auto& op) { return lower(l, op); });
}

}  // namespace transom
