#include "simd/butterflies.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/butterflies.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

struct Point {
  Vector re;
  Vector im;
};

HWY_INLINE Point sum(Point a, Point b) { return {a.re + b.re, a.im + b.im}; }
HWY_INLINE Point difference(Point a, Point b) { return {a.re - b.re, a.im - b.im}; }
HWY_INLINE Point times_i(Point a) { return {hn::Neg(a.im), a.re}; }
HWY_INLINE Point plus(Point a, float factor, Point b) {
  return {hn::MulAdd(splat(factor), b.re, a.re), hn::MulAdd(splat(factor), b.im, a.im)};
}

/// A small transform within one of Stockham's steps: where its points come from, and where they go.
struct Butterfly {
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  const std::complex<float>* roots;
  int64_t twist;  ///< result k is multiplied by root k * twist

  HWY_INLINE Point read(int64_t j) const {
    return {load(from + j * from_stride), load(from + j * from_stride + kLanes)};
  }

  HWY_INLINE void write(int64_t k, Point x) const {
    if (k != 0 && twist != 0) {
      const Vector cosine = splat(roots[k * twist].real());
      const Vector sine = splat(roots[k * twist].imag());
      x = {hn::NegMulAdd(x.im, sine, x.re * cosine), hn::MulAdd(x.re, sine, x.im * cosine)};
    }
    store(x.re, to + k * to_stride);
    store(x.im, to + k * to_stride + kLanes);
  }
};

HWY_INLINE void radix_two(const Butterfly& b) {
  const Point first = b.read(0);
  const Point second = b.read(1);
  b.write(0, sum(first, second));
  b.write(1, difference(first, second));
}

HWY_INLINE void radix_four(const Butterfly& b) {
  const Point even_sum = sum(b.read(0), b.read(2));
  const Point even_difference = difference(b.read(0), b.read(2));
  const Point odd_sum = sum(b.read(1), b.read(3));
  const Point odd_difference = times_i(difference(b.read(1), b.read(3)));
  b.write(0, sum(even_sum, odd_sum));
  b.write(1, difference(even_difference, odd_difference));
  b.write(2, difference(even_sum, odd_sum));
  b.write(3, sum(even_difference, odd_difference));
}

/// Points j and -j meet the same cosine and opposite sines, and so do results k and -k. That saves three quarters.
HWY_INLINE void radix_odd(const Butterfly& b, int64_t radix, int64_t length) {
  Vector sums[kLargestRadix / 2 + 1][2];
  Vector differences[kLargestRadix / 2 + 1][2];
  const Point first = b.read(0);
  Point total = first;
  for (int64_t j = 1; 2 * j < radix; ++j) {
    const auto keep = [](Point x, Vector* parts) HWY_ATTR {
      parts[0] = x.re;
      parts[1] = x.im;
    };
    keep(sum(b.read(j), b.read(radix - j)), sums[j]);
    keep(difference(b.read(j), b.read(radix - j)), differences[j]);
    total = sum(total, {sums[j][0], sums[j][1]});
  }
  b.write(0, total);
  const int64_t unit = length / radix;
  for (int64_t k = 1; 2 * k < radix; ++k) {
    Point cosines = first;
    Point sines{zeros(), zeros()};
    for (int64_t j = 1, turn = 0; 2 * j < radix; ++j) {
      turn += k * unit;
      turn -= turn >= length ? length : 0;
      cosines = plus(cosines, b.roots[turn].real(), {sums[j][0], sums[j][1]});
      sines = plus(sines, b.roots[turn].imag(), {differences[j][0], differences[j][1]});
    }
    b.write(k, sum(cosines, times_i(sines)));
    b.write(radix - k, difference(cosines, times_i(sines)));
  }
}

float* transform_lanes(std::span<const int64_t> radices, std::span<const std::complex<float>> roots, float* signals,
                       float* spare) {
  constexpr int64_t kPoint = 2 * kLanes;
  const int64_t length = std::ssize(roots);
  int64_t done = 1;
  for (const int64_t radix : radices) {
    const int64_t spread = length / radix;
    for (int64_t group = 0; group < spread; group += done) {
      for (int64_t i = 0; i < done; ++i) {
        const Butterfly butterfly{signals + (group + i) * kPoint,
                                  spread * kPoint,
                                  spare + (group * radix + i) * kPoint,
                                  done * kPoint,
                                  roots.data(),
                                  group};
        if (radix == 4) {
          radix_four(butterfly);
        } else if (radix == 2) {
          radix_two(butterfly);
        } else {
          radix_odd(butterfly, radix, length);
        }
      }
    }
    std::swap(signals, spare);
    done *= radix;
  }
  return signals;
}

void copy_lanes(const float* from, int64_t from_stride, int64_t count, float factor, float* to, int64_t to_stride) {
  for (int64_t i = 0; i < count; ++i) store(load(from + i * from_stride) * splat(factor), to + i * to_stride);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(transform_lanes);
float* transform_lanes(std::span<const int64_t> radices, std::span<const std::complex<float>> roots, float* signals,
                       float* spare) {
  return HWY_DYNAMIC_DISPATCH(transform_lanes)(radices, roots, signals, spare);
}

HWY_EXPORT(copy_lanes);
void copy_lanes(const float* from, int64_t from_stride, int64_t count, float factor, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(copy_lanes)(from, from_stride, count, factor, to, to_stride);
}

}  // namespace transom::kernels::simd
#endif
