#include <cmath>
#include <cstring>

#include "reference/kernels/dispatch.h"
#include "reference/kernels/elementwise.h"
#include "support/checked.h"
#include "tensor/strided.h"

namespace transom::kernels {
namespace {

template <class T>
class Zipper {
 public:
  Zipper(const Tensor& a, const Tensor& b, Tensor& out) : a_(a), b_(b), out_(out) {}

  template <class Function>
  void operator()(const Function& function) const {
    for_each_pair([&](const Run& run) {
      const T* a = a_.data<T>() + run.start[0];
      const T* b = b_.data<T>() + run.start[1];
      auto* out = out_.mutable_data<decltype(function(T{}, T{}))>() + run.start[2];
      const int64_t length = run.length;
      // An operand either runs along with the output or stays put. Separate loops let the compiler vectorize.
      if (run.step[0] == 0) {
        for (int64_t i = 0; i < length; ++i) out[i] = function(*a, b[i]);
      } else if (run.step[1] == 0) {
        for (int64_t i = 0; i < length; ++i) out[i] = function(a[i], *b);
      } else {
        for (int64_t i = 0; i < length; ++i) out[i] = function(a[i], b[i]);
      }
    });
  }

 private:
  void for_each_pair(FunctionRef<void(const Run&)> visit) const {
    const Ints& shape = out_.shape();
    for_each_run(shape,
                 {Layout::broadcast(a_.shape(), shape.size()), Layout::broadcast(b_.shape(), shape.size()),
                  Layout::contiguous(shape)},
                 visit);
  }

  const Tensor& a_;
  const Tensor& b_;
  Tensor& out_;
};

/// Integers come here unsigned, so that overflow wraps.
template <class T>
void ring_binary(BinaryFn fn, const Tensor& x, const Tensor& y, Tensor& out) {
  const Zipper<T> zip(x, y, out);
  switch (fn) {
    case BinaryFn::add: return zip([](T a, T b) { return a + b; });
    case BinaryFn::sub: return zip([](T a, T b) { return a - b; });
    case BinaryFn::mul: return zip([](T a, T b) { return a * b; });
    case BinaryFn::equal: return zip([](T a, T b) { return a == b; });
    case BinaryFn::not_equal: return zip([](T a, T b) { return a != b; });
    default: fail("this function has no kernel for {}", x.dtype());
  }
}

template <class T>
void ordered_binary(BinaryFn fn, const Tensor& x, const Tensor& y, Tensor& out) {
  const Zipper<T> zip(x, y, out);
  switch (fn) {
    case BinaryFn::min: return zip([](T a, T b) { return lesser_of(a, b); });
    case BinaryFn::max: return zip([](T a, T b) { return greater_of(a, b); });
    case BinaryFn::less: return zip([](T a, T b) { return a < b; });
    case BinaryFn::less_equal: return zip([](T a, T b) { return a <= b; });
    default: return ring_binary<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(fn, x, y, out);
  }
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

int64_t truncated_mod(int64_t a, int64_t b) { return floor_mod(a, b) == 0 ? 0 : a % b; }

void integer_binary(BinaryFn fn, const Tensor& x, const Tensor& y, Tensor& out) {
  const Zipper<int64_t> zip(x, y, out);
  switch (fn) {
    case BinaryFn::floor_div: return zip(floor_div);
    case BinaryFn::mod: return zip(floor_mod);
    case BinaryFn::fmod: return zip(truncated_mod);
    case BinaryFn::pow: return zip(integer_power);
    case BinaryFn::bit_and: return zip(std::bit_and<int64_t>());
    case BinaryFn::bit_or: return zip(std::bit_or<int64_t>());
    case BinaryFn::bit_xor: return zip(std::bit_xor<int64_t>());
    default: return ordered_binary<int64_t>(fn, x, y, out);
  }
}

template <class T>
T float_mod(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
void float_binary(BinaryFn fn, const Tensor& x, const Tensor& y, Tensor& out) {
  const Zipper<T> zip(x, y, out);
  switch (fn) {
    case BinaryFn::div: return zip([](T a, T b) { return a / b; });
    case BinaryFn::mod: return zip([](T a, T b) { return float_mod(a, b); });
    case BinaryFn::fmod: return zip([](T a, T b) { return std::fmod(a, b); });
    case BinaryFn::pow: return zip([](T a, T b) { return std::pow(a, b); });
    case BinaryFn::atan2: return zip([](T a, T b) { return std::atan2(a, b); });
    case BinaryFn::complex: return zip([](T a, T b) { return std::complex<T>(a, b); });
    default: return ordered_binary<T>(fn, x, y, out);
  }
}

template <class T>
void complex_binary(BinaryFn fn, const Tensor& x, const Tensor& y, Tensor& out) {
  const Zipper<T> zip(x, y, out);
  switch (fn) {
    case BinaryFn::div: return zip([](T a, T b) { return a / b; });
    case BinaryFn::pow: return zip([](T a, T b) { return b == T(0) ? T(1) : std::pow(a, b); });
    default: return ring_binary<T>(fn, x, y, out);
  }
}

}  // namespace

void binary(BinaryFn fn, const Tensor& a, const Tensor& b, Tensor& out) {
  dispatch(a.dtype(), [&]<class T>(T) {
    if constexpr (kIsComplex<T>) {
      complex_binary<T>(fn, a, b, out);
    } else if constexpr (std::is_integral_v<T>) {
      integer_binary(fn, a, b, out);
    } else {
      float_binary<T>(fn, a, b, out);
    }
  });
}

void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out) {
  const Ints& shape = out.shape();
  const auto spread = [&](const Tensor& operand) { return Layout::broadcast(operand.shape(), shape.size()); };
  const size_t width = byte_width(out.dtype());
  for_each_run(shape, {spread(condition), spread(a), spread(b), Layout::contiguous(shape)}, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) {
      const bool first = condition.data<uint8_t>()[run.start[0] + i * run.step[0]] != 0;
      const std::byte* from = first ? a.data() + (run.start[1] + i * run.step[1]) * width
                                    : b.data() + (run.start[2] + i * run.step[2]) * width;
      std::memcpy(out.mutable_data() + (run.start[3] + i) * width, from, width);
    }
  });
}

}  // namespace transom::kernels
