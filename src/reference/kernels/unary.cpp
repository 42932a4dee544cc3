#include <algorithm>
#include <cmath>
#include <numbers>

#include "reference/kernels/dispatch.h"
#include "reference/kernels/elementwise.h"
#include "support/parallel.h"
#include "tensor/cast.h"

namespace transom::kernels {
namespace {

/// Applies a function of one element to all of them. It converts if `out` has another type than the function gives.
template <class T>
class Mapper {
 public:
  Mapper(const Tensor& x, Tensor& out) : x_(x), out_(out) {}

  template <class Function>
  void operator()(const Function& function) const {
    using Result = decltype(function(T{}));
    DType natural = kIsComplex<Result> ? x_.dtype() : real_dtype(x_.dtype());
    if (std::is_same_v<Result, bool>) natural = DType::boolean;
    Tensor result = out_.dtype() == natural ? out_ : Tensor(natural, out_.shape());
    const T* in = x_.data<T>();
    auto* to = result.mutable_data<Result>();
    parallel_for(x_.size(), 2, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) to[i] = function(in[i]);
    });
    out_ = cast(result, out_.dtype());
  }

 private:
  const Tensor& x_;
  Tensor& out_;
};

[[noreturn]] void no_kernel() { fail("this function has no kernel for the element type"); }

int64_t negated(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }

void integer_unary(UnaryFn fn, const Mapper<int64_t>& map) {
  switch (fn) {
    case UnaryFn::neg: return map([](int64_t x) { return negated(x); });
    case UnaryFn::abs: return map([](int64_t x) { return x < 0 ? negated(x) : x; });
    case UnaryFn::sign: return map([](int64_t x) { return std::clamp<int64_t>(x, -1, 1); });
    case UnaryFn::logical_not: return map([](int64_t x) { return x == 0; });
    default: no_kernel();
  }
}

/// The functions that real and complex numbers share.
template <class T>
void analytic_unary(UnaryFn fn, const Mapper<T>& map) {
  switch (fn) {
    case UnaryFn::neg: return map([](T x) { return -x; });
    case UnaryFn::abs: return map([](T x) { return std::abs(x); });
    case UnaryFn::sqrt: return map([](T x) { return std::sqrt(x); });
    case UnaryFn::rsqrt: return map([](T x) { return T(1) / std::sqrt(x); });
    case UnaryFn::exp: return map([](T x) { return std::exp(x); });
    case UnaryFn::log: return map([](T x) { return std::log(x); });
    case UnaryFn::sin: return map([](T x) { return std::sin(x); });
    case UnaryFn::cos: return map([](T x) { return std::cos(x); });
    case UnaryFn::tan: return map([](T x) { return std::tan(x); });
    case UnaryFn::sinh: return map([](T x) { return std::sinh(x); });
    case UnaryFn::cosh: return map([](T x) { return std::cosh(x); });
    case UnaryFn::tanh: return map([](T x) { return std::tanh(x); });
    case UnaryFn::sigmoid: return map([](T x) { return T(1) / (T(1) + std::exp(-x)); });
    default: no_kernel();
  }
}

template <class T>
void complex_unary(UnaryFn fn, const Mapper<T>& map) {
  switch (fn) {
    case UnaryFn::real: return map([](T x) { return x.real(); });
    case UnaryFn::imag: return map([](T x) { return x.imag(); });
    case UnaryFn::conj: return map([](T x) { return std::conj(x); });
    default: return analytic_unary(fn, map);
  }
}

template <class T>
T gelu_tanh(T x) {
  const T scale = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
  return x / 2 * (1 + std::tanh(scale * (x + T(0.044715) * x * x * x)));
}

template <class T>
void float_unary(UnaryFn fn, const Mapper<T>& map) {
  switch (fn) {
    case UnaryFn::sign: return map([](T x) { return static_cast<T>((x > 0) - (x < 0)); });
    case UnaryFn::floor: return map([](T x) { return std::floor(x); });
    case UnaryFn::ceil: return map([](T x) { return std::ceil(x); });
    case UnaryFn::round: return map([](T x) { return std::nearbyint(x); });
    case UnaryFn::expm1: return map([](T x) { return std::expm1(x); });
    case UnaryFn::log1p: return map([](T x) { return std::log1p(x); });
    case UnaryFn::asin: return map([](T x) { return std::asin(x); });
    case UnaryFn::acos: return map([](T x) { return std::acos(x); });
    case UnaryFn::atan: return map([](T x) { return std::atan(x); });
    case UnaryFn::asinh: return map([](T x) { return std::asinh(x); });
    case UnaryFn::acosh: return map([](T x) { return std::acosh(x); });
    case UnaryFn::atanh: return map([](T x) { return std::atanh(x); });
    case UnaryFn::erf: return map([](T x) { return std::erf(x); });
    case UnaryFn::relu: return map([](T x) { return x < 0 ? T(0) : x; });
    case UnaryFn::gelu: return map([](T x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<T>)); });
    case UnaryFn::gelu_tanh: return map([](T x) { return gelu_tanh(x); });
    case UnaryFn::silu: return map([](T x) { return x / (1 + std::exp(-x)); });
    case UnaryFn::softplus: return map([](T x) { return std::max(x, T(0)) + std::log1p(std::exp(-std::abs(x))); });
    case UnaryFn::is_nan: return map([](T x) { return std::isnan(x); });
    default: return analytic_unary(fn, map);
  }
}

}  // namespace

void unary(UnaryFn fn, const Tensor& x, Tensor& out) {
  dispatch(x.dtype(), [&]<class T>(T) {
    const Mapper<T> map(x, out);
    if constexpr (kIsComplex<T>) {
      complex_unary(fn, map);
    } else if constexpr (std::is_integral_v<T>) {
      integer_unary(fn, map);
    } else {
      float_unary(fn, map);
    }
  });
}

}  // namespace transom::kernels
