#pragma once

#include "base/tensor.h"

// Every kernel fills an `out` tensor that the caller has allocated with the right type and shape.
namespace transom::kernels {

enum class UnaryFn : uint8_t {
  // clang-format off
  neg, abs, sign, floor, ceil, round, sqrt, rsqrt, exp, expm1, log, log1p,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf,
  relu, sigmoid, gelu, gelu_tanh, silu, softplus,
  logical_not, is_nan, real, imag, conj,
  // clang-format on
};

enum class BinaryFn : uint8_t {
  // clang-format off
  add, sub, mul, div, floor_div, mod, fmod, pow, min, max, atan2,
  equal, not_equal, less, less_equal, bit_and, bit_or, bit_xor, complex,
  // clang-format on
};

inline bool is_comparison(BinaryFn fn) { return fn >= BinaryFn::equal && fn <= BinaryFn::less_equal; }

/// `out` may be bool or real where the function calls for it; otherwise it has the type of `x`.
void unary(UnaryFn fn, const Tensor& x, Tensor& out);
/// Broadcasts. Comparisons write bool.
void binary(BinaryFn fn, const Tensor& a, const Tensor& b, Tensor& out);
/// Broadcasts, and takes any element type.
void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out);

}  // namespace transom::kernels
