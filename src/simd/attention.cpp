#include "simd/attention.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/attention.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

HWY_INLINE Vector load_part(const float* from, int64_t count) { return load_first(from, count); }

HWY_INLINE Vector load_part(const Half* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return load_halves(from);
  Half part[kLanes] = {};
  std::copy_n(from, count, part);
  return load_halves(part);
}

template <int kCount, class T>
void score(const float* queries, const T* keys, int64_t positions, int64_t width, float* scores, int64_t pitch) {
  for (int64_t position = 0; position < positions; ++position, keys += width) {
    Vector sums[kCount];
    HWY_UNROLL(4) for (Vector& sum : sums) sum = zeros();
    for (int64_t at = 0; at < width; at += kLanes) {
      prefetch_ahead(keys + at);
      const Vector key = load_part(keys + at, width - at);
      HWY_UNROLL(4)
      for (int i = 0; i < kCount; ++i)
        sums[i] = hn::MulAdd(load_first(queries + i * width + at, width - at), key, sums[i]);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) scores[i * pitch + position] = hn::GetLane(hn::SumOfLanes(Tag(), sums[i]));
  }
}

/// Of `kVectors` vectors of columns, the last of which has `last` of them.
template <int kCount, int kVectors, class T>
HWY_INLINE void mix_columns(const float* weights, int64_t pitch, const T* values, int64_t positions, int64_t width,
                            int64_t last, float* to) {
  Vector sums[kCount][kVectors];
  HWY_UNROLL(16) for (int i = 0; i < kCount * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
  for (int64_t position = 0; position < positions; ++position, values += width) {
    HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
      prefetch_ahead(values + j * kLanes);
      const Vector value = load_part(values + j * kLanes, j + 1 < kVectors ? kLanes : last);
      HWY_UNROLL(4)
      for (int i = 0; i < kCount; ++i) sums[i][j] = hn::MulAdd(splat(weights[i * pitch + position]), value, sums[i][j]);
    }
  }
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i)
      store_first(sums[i][j], to + i * width + j * kLanes, j + 1 < kVectors ? kLanes : last);
  }
}

template <int kCount, class T>
void mix(const float* weights, int64_t pitch, const T* values, int64_t positions, int64_t width, float* sums) {
  int64_t at = 0;
  for (; at + kPanelVectors * kLanes <= width; at += kPanelVectors * kLanes)
    mix_columns<kCount, kPanelVectors>(weights, pitch, values + at, positions, width, kLanes, sums + at);
  for (; at < width; at += kLanes)
    mix_columns<kCount, 1>(weights, pitch, values + at, positions, width, width - at, sums + at);
}

template <class T>
void score_as(const float* queries, int64_t count, const Positions& keys, float* scores, int64_t pitch) {
  static constexpr decltype(&score<1, T>) kKernels[kMostQueries] = {score<1, T>, score<2, T>, score<3, T>, score<4, T>};
  kKernels[count - 1](queries, reinterpret_cast<const T*>(keys.elements.data), keys.count, keys.width, scores, pitch);
}

template <class T>
void mix_as(const float* weights, int64_t pitch, int64_t count, const Positions& values, float* sums) {
  static constexpr decltype(&mix<1, T>) kKernels[kMostQueries] = {mix<1, T>, mix<2, T>, mix<3, T>, mix<4, T>};
  kKernels[count - 1](weights, pitch, reinterpret_cast<const T*>(values.elements.data), values.count, values.width,
                      sums);
}

void score_keys(const float* queries, int64_t count, const Positions& keys, float* scores, int64_t pitch) {
  (keys.elements.dtype == DType::f16 ? score_as<Half> : score_as<float>)(queries, count, keys, scores, pitch);
}

void mix_values(const float* weights, int64_t pitch, int64_t count, const Positions& values, float* sums) {
  (values.elements.dtype == DType::f16 ? mix_as<Half> : mix_as<float>)(weights, pitch, count, values, sums);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(score_keys);
void score_keys(const float* queries, int64_t count, const Positions& keys, float* scores, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(score_keys)(queries, count, keys, scores, pitch);
}

HWY_EXPORT(mix_values);
void mix_values(const float* weights, int64_t pitch, int64_t count, const Positions& values, float* sums) {
  HWY_DYNAMIC_DISPATCH(mix_values)(weights, pitch, count, values, sums);
}

}  // namespace transom::kernels::simd
#endif
