#pragma once

#include <cstdint>

#include "support/error.h"

// Integer arithmetic for sizes that come from files, where an overflow must be an error.
namespace transom {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  check(!__builtin_add_overflow(a, b, &sum), "a size overflows 64 bits");
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  check(!__builtin_mul_overflow(a, b, &product), "a size overflows 64 bits");
  return product;
}

/// Rounds toward minus infinity, as Python does.
inline int64_t floor_div(int64_t a, int64_t b) {
  check(b != 0, "integer division by zero");
  if (b == -1) return checked_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Has the sign of `b`, as in Python.
inline int64_t floor_mod(int64_t a, int64_t b) {
  check(b != 0, "integer division by zero");
  const int64_t rest = b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }

}  // namespace transom
