#include "simd/totals.h"

#include <cmath>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/totals.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

// Most of these are plain loops, which the compiler vectorizes for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

template <Total kTotal>
constexpr double kNeutral = kTotal == Total::max   ? -std::numeric_limits<double>::infinity()
                            : kTotal == Total::min ? std::numeric_limits<double>::infinity()
                                                   : 0;

template <Total kTotal>
HWY_INLINE double joined(double total, double x) {
  if constexpr (kTotal == Total::max) return ((x > total) | (x != x)) ? x : total;
  if constexpr (kTotal == Total::min) return ((x < total) | (x != x)) ? x : total;
  return total + x;
}

template <Total kTotal>
HWY_INLINE void include(float x, float origin, double& total, double& squares) {
  const double term = kTotal == Total::moments ? double{x} - origin : x;
  total = joined<kTotal>(total, term);
  if constexpr (kTotal == Total::moments) squares += term * term;
}

/// Of neighbouring columns, few enough that their totals stay in registers.
template <Total kTotal, int64_t kCount>
HWY_INLINE void total_group(const float* x, int64_t rows, int64_t stride, const float* origins, double* totals,
                            double* squares) {
  double sums[kCount];
  double sums_of_squares[kCount] = {};
  std::fill_n(sums, kCount, kNeutral<kTotal>);
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    HWY_UNROLL(1) for (int64_t i = 0; i < kCount; ++i) include<kTotal>(x[i], origins[i], sums[i], sums_of_squares[i]);
  }
  std::copy_n(sums, kCount, totals);
  if constexpr (kTotal == Total::moments) std::copy_n(sums_of_squares, kCount, squares);
}

/// One contiguous column is folded into a matrix, whose columns' totals are then joined.
template <Total kTotal>
void total_line(const float* x, int64_t count, float origin, double* total, double* squares) {
  float origins[kMostLanes];
  double sums[kMostLanes];
  double sums_of_squares[kMostLanes] = {};
  std::fill_n(origins, kMostLanes, origin);
  total_group<kTotal, kMostLanes>(x, count / kMostLanes, kMostLanes, origins, sums, sums_of_squares);
  HWY_UNROLL(4) for (int64_t half = kMostLanes / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) {
      sums[i] = joined<kTotal>(sums[i], sums[i + half]);
      sums_of_squares[i] += sums_of_squares[i + half];
    }
  }
  for (int64_t i = count / kMostLanes * kMostLanes; i < count; ++i)
    include<kTotal>(x[i], origin, *sums, *sums_of_squares);
  *total = *sums;
  if constexpr (kTotal == Total::moments) *squares = *sums_of_squares;
}

/// An extreme needs no more precision than its operands have.
float extreme_of_line(const float* x, int64_t count, float sign) {
  constexpr int kVectors = 4;
  Vector greatest[kVectors];
  HWY_UNROLL(4) for (Vector& part : greatest) part = splat(*x * sign);
  int64_t at = 0;
  for (; at + kVectors * kLanes <= count; at += kVectors * kLanes) {
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) greatest[i] = greater_of(greatest[i], load(x + at + i * kLanes) * splat(sign));
  }
  const Vector all = greater_of(greater_of(greatest[0], greatest[1]), greater_of(greatest[2], greatest[3]));
  if (!hn::AllFalse(Tag(), hn::IsNaN(all))) return std::numeric_limits<float>::quiet_NaN();
  double extreme = hn::GetLane(hn::MaxOfLanes(Tag(), all));
  for (; at < count; ++at) extreme = joined<Total::max>(extreme, x[at] * sign);
  return static_cast<float>(extreme) * sign;
}

template <Total kTotal>
void total_columns_as(const Columns& in, double* totals, double* squares) {
  if (in.row_stride == 1 && (kTotal == Total::max || kTotal == Total::min)) {
    *totals = extreme_of_line(in.data, in.rows, kTotal == Total::max ? 1 : -1);
    return;
  }
  if (in.row_stride == 1) return total_line<kTotal>(in.data, in.rows, *in.origins, totals, squares);
  int64_t at = 0;
  const auto take = [&]<int64_t kCount>(std::integral_constant<int64_t, kCount>) HWY_ATTR {
    for (; at + kCount <= in.count; at += kCount)
      total_group<kTotal, kCount>(in.data + at, in.rows, in.row_stride, in.origins + at, totals + at, squares + at);
  };
  take(std::integral_constant<int64_t, kMostLanes>());
  take(std::integral_constant<int64_t, 1>());
}

void total_columns(Total total, const Columns& columns, double* totals, double* squares) {
  switch (total) {
    case Total::sum: return total_columns_as<Total::sum>(columns, totals, squares);
    case Total::max: return total_columns_as<Total::max>(columns, totals, squares);
    case Total::min: return total_columns_as<Total::min>(columns, totals, squares);
    case Total::moments: return total_columns_as<Total::moments>(columns, totals, squares);
  }
}

void normalize_line(const float* x, int64_t count, double epsilon, const float* gains, const float* shifts,
                    float* HWY_RESTRICT to) {
  double total = 0;
  double squares = 0;
  total_line<Total::moments>(x, count, *x, &total, &squares);
  const double offset = total / static_cast<double>(count);
  const double variance = joined<Total::max>(0, squares / static_cast<double>(count) - offset * offset);
  const auto mean = static_cast<float>(*x + offset);
  const auto scale = static_cast<float>(1 / std::sqrt(variance + epsilon));
  if (gains == nullptr) {
    for (int64_t i = 0; i < count; ++i) to[i] = (x[i] - mean) * scale;
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = (x[i] - mean) * scale * gains[i] + shifts[i];
  }
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(total_columns);
void total_columns(Total total, const Columns& columns, double* totals, double* squares) {
  HWY_DYNAMIC_DISPATCH(total_columns)(total, columns, totals, squares);
}

HWY_EXPORT(normalize_line);
void normalize_line(const float* x, int64_t count, double epsilon, const float* gains, const float* shifts, float* to) {
  HWY_DYNAMIC_DISPATCH(normalize_line)(x, count, epsilon, gains, shifts, to);
}

}  // namespace transom::kernels::simd
#endif
