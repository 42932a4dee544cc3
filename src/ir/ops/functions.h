// The enums that tell the variants of an op apart. They have a header of their own, so that kernels need no graph.
#pragma once

#include <cstdint>

namespace transom {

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

enum class ReduceFn : uint8_t { sum, mean, prod, max, min };
enum class ScatterMode : uint8_t { update, add, mul, max, min };
enum class PadMode : uint8_t { constant, reflect, replicate, circular };

}  // namespace transom
