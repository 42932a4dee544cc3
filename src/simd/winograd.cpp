#include "simd/winograd.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

// The points are 0, ±a, ±b and infinity. These round several times less than the usual 1 and 2.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;

HWY_INLINE Vector plus(Vector x, float factor, Vector y) { return hn::MulAdd(splat(factor), y, x); }

HWY_INLINE void transform_filter(const Vector (&in)[3], Vector (&out)[6]) {
  const auto pair = [&](float point, float scale, Vector* to) HWY_ATTR {
    const Vector even = plus(in[0], point * point, in[2]) * splat(scale);
    to[0] = plus(even, point * scale, in[1]);
    to[1] = plus(even, -point * scale, in[1]);
  };
  out[0] = in[0] * splat(1 / (kAA * kBB));
  pair(kA, 1 / (2 * kAA * (kAA - kBB)), out + 1);
  pair(kB, 1 / (2 * kBB * (kBB - kAA)), out + 3);
  out[5] = in[2];
}

HWY_INLINE void transform_pixels(const Vector (&in)[6], Vector (&out)[6]) {
  const auto pair = [&](float point, float other, Vector* to) HWY_ATTR {
    const Vector even = plus(in[4], -other * other, in[2]);
    const Vector odd = plus(in[3], -other * other, in[1]);
    to[0] = plus(even, point, odd);
    to[1] = plus(even, -point, odd);
  };
  out[0] = plus(plus(in[4], -(kAA + kBB), in[2]), kAA * kBB, in[0]);
  pair(kA, kB, out + 1);
  pair(kB, kA, out + 3);
  out[5] = plus(plus(in[5], -(kAA + kBB), in[3]), kAA * kBB, in[1]);
}

HWY_INLINE void restore_pixels(const Vector (&in)[6], Vector (&out)[4]) {
  const Vector even_a = in[1] + in[2];
  const Vector odd_a = in[1] - in[2];
  const Vector even_b = in[3] + in[4];
  const Vector odd_b = in[3] - in[4];
  out[0] = in[0] + even_a + even_b;
  out[1] = plus(odd_a * splat(kA), kB, odd_b);
  out[2] = plus(even_a * splat(kAA), kBB, even_b);
  out[3] = plus(plus(in[5], kA * kAA, odd_a), kB * kBB, odd_b);
}

/// Applies a transform to the columns of a square, and then to its rows. Elements are numbered row by row.
template <int kIn, int kOut, void (&kTransform)(const Vector (&)[kIn], Vector (&)[kOut]), class Read, class Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  Vector halfway[kOut][kIn];
  Vector in[kIn];
  Vector out[kOut];
  for (int j = 0; j < kIn; ++j) {
    HWY_UNROLL(6) for (int i = 0; i < kIn; ++i) in[i] = read(i * kIn + j);
    kTransform(in, out);
    HWY_UNROLL(6) for (int i = 0; i < kOut; ++i) halfway[i][j] = out[i];
  }
  for (int i = 0; i < kOut; ++i) {
    kTransform(halfway[i], out);
    HWY_UNROLL(6) for (int j = 0; j < kOut; ++j) write(i * kOut + j, out[j]);
  }
}

void transform_filters(const float* filters, int64_t count, float* points, int64_t plane) {
  for (int64_t at = 0; at < count; at += kLanes) {
    transform_square<3, 6, transform_filter>([=](int tap) HWY_ATTR { return load(filters + tap * count + at); },
                                             [=](int point, Vector x)
                                                 HWY_ATTR { store(x, points + point * plane + at); });
  }
}

void transform_tiles(const Rows& tiles, int64_t channels, float* points, int64_t plane) {
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const float* pixels[kWinogradPoints];
    for (int64_t i = 0; i < kWinogradPoints; ++i) pixels[i] = tiles.table[i * tiles.count + tile];
    for (int64_t at = 0; at < channels; at += kLanes, points += kLanes) {
      transform_square<6, 6, transform_pixels>([&](int pixel)
                                                   HWY_ATTR { return load_first(pixels[pixel] + at, channels - at); },
                                               [=](int point, Vector x) HWY_ATTR { store(x, points + point * plane); });
    }
  }
}

void weigh_pixels(const Rows& tiles, int64_t channels, float* masses) {
  constexpr int kAtOnce = 6;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    for (int64_t first = 0; first < kWinogradPoints; first += kAtOnce) {
      const float* const* const pixels = tiles.table + first * tiles.count + tile;
      Vector sums[kAtOnce];
      HWY_UNROLL(6) for (Vector& sum : sums) sum = zeros();
      for (int64_t at = 0; at < channels; at += kLanes) {
        HWY_UNROLL(6)
        for (int i = 0; i < kAtOnce; ++i)
          sums[i] = sums[i] + hn::Abs(load_first(pixels[i * tiles.count] + at, channels - at));
      }
      HWY_UNROLL(6) for (const Vector& sum : sums)* masses++ = hn::GetLane(hn::SumOfLanes(Tag(), sum));
    }
  }
}

void restore_tiles(const float* points, int64_t plane, int64_t tiles, const Patch& patch, const Finish& finish) {
  float* const result = patch.result;
  for (const int64_t* starts = patch.starts; starts != patch.starts + 16 * tiles; starts += 16) {
    for (int64_t at = 0; at < patch.columns; at += kLanes, points += kLanes) {
      const Finisher store_finished(finish, patch.first_column + at, patch.columns - at);
      transform_square<6, 4, restore_pixels>([=](int point) HWY_ATTR { return load(points + point * plane); },
                                             [&](int pixel, Vector x) HWY_ATTR {
                                               if (starts[pixel] >= 0) store_finished(x, result, starts[pixel]);
                                             });
    }
  }
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(transform_filters);
void transform_filters(const float* filters, int64_t count, float* points, int64_t plane) {
  HWY_DYNAMIC_DISPATCH(transform_filters)(filters, count, points, plane);
}

HWY_EXPORT(transform_tiles);
void transform_tiles(const Rows& tiles, int64_t channels, float* points, int64_t plane) {
  HWY_DYNAMIC_DISPATCH(transform_tiles)(tiles, channels, points, plane);
}

HWY_EXPORT(weigh_pixels);
void weigh_pixels(const Rows& tiles, int64_t channels, float* masses) {
  HWY_DYNAMIC_DISPATCH(weigh_pixels)(tiles, channels, masses);
}

HWY_EXPORT(restore_tiles);
void restore_tiles(const float* points, int64_t plane, int64_t tiles, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(restore_tiles)(points, plane, tiles, patch, finish);
}

}  // namespace transom::kernels::simd
#endif
