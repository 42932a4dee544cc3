#pragma once

#include <complex>
#include <type_traits>

#include "support/error.h"
#include "tensor/tensor.h"

// Arithmetic kernels exist for five element types. Callers widen the others with `compute_dtype` and round the
// result back, which is also how half precision is simulated.
namespace transom::kernels {

inline DType compute_dtype(DType dtype) {
  if (!is_inexact(dtype)) return DType::i64;
  return byte_width(dtype) == 2 ? DType::f32 : dtype;
}

template <class T>
constexpr bool kIsComplex = !std::is_arithmetic_v<T>;

/// The type in which long sums of `T` are kept. Integers are unsigned there, so that overflow wraps.
template <class T>
using Accumulator = std::conditional_t<kIsComplex<T>, std::complex<double>,
                                       std::conditional_t<std::is_integral_v<T>, uint64_t, double>>;

// Each of these calls `visit` with a value of the element type.
template <class Visitor>
void dispatch_float(DType dtype, const Visitor& visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f64) return visit(double{});
  fail("there is no kernel for {}", dtype);
}

template <class Visitor>
void dispatch_real(DType dtype, const Visitor& visit) {
  if (dtype == DType::i64) return visit(int64_t{});
  dispatch_float(dtype, visit);
}

template <class Visitor>
void dispatch(DType dtype, const Visitor& visit) {
  if (dtype == DType::c64) return visit(std::complex<float>{});
  if (dtype == DType::c128) return visit(std::complex<double>{});
  dispatch_real(dtype, visit);
}

/// Whether `a` sorts after `b`. NaN is the greatest value, as in PyTorch.
template <class T>
bool sorts_after(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(b);
  }
  return a > b;
}

// Both propagate NaN.
template <class T>
T greater_of(T a, T b) {
  return sorts_after(b, a) ? b : a;
}

template <class T>
T lesser_of(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return b;
  }
  return b < a ? b : a;
}

}  // namespace transom::kernels
