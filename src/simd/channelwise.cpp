#include "simd/channelwise.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/channelwise.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

template <Combination kHow, int kRows, bool kWhole>
HWY_INLINE void combine_tile(const Rows& rows, const float* weights, const Patch& patch, const Finish& finish,
                             int64_t row, int64_t column) {
  const int64_t count = kWhole ? kLanes : patch.columns - column;
  const int64_t pitch = (patch.columns + kLanes - 1) / kLanes * kLanes;
  Vector sums[kRows];
  HWY_UNROLL(6) for (auto& sum : sums) sum = kHow == Combination::max ? splat(Finish().low) : zeros();
  const float* const* table = rows.table + row;
  for (int64_t segment = 0; segment < rows.segments; ++segment, table += rows.count) {
    const Vector weight = kHow == Combination::weighted_sum ? load(weights + segment * pitch + column) : splat(1);
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
      const Vector x = load_first(table[i] + column, count);
      sums[i] = kHow == Combination::max ? greater_of(sums[i], x) : hn::MulAdd(x, weight, sums[i]);
    }
  }
  Finisher(finish, column, count).store_rows(sums, patch.result, patch.starts + row);
}

template <Combination kHow, int kRows = kTileRows>
void combine_rows(const Rows& rows, const float* weights, const Patch& patch, const Finish& finish, int64_t row = 0) {
  for (; row + kRows <= rows.count; row += kRows) {
    int64_t column = 0;
    for (; column + kLanes <= patch.columns; column += kLanes)
      combine_tile<kHow, kRows, true>(rows, weights, patch, finish, row, column);
    if (column < patch.columns) combine_tile<kHow, kRows, false>(rows, weights, patch, finish, row, column);
  }
  if constexpr (kRows > 1) combine_rows<kHow, 1>(rows, weights, patch, finish, row);
}

void combine_segments(Combination how, const Rows& rows, const float* weights, const Patch& patch,
                      const Finish& finish) {
  switch (how) {
    case Combination::weighted_sum: return combine_rows<Combination::weighted_sum>(rows, weights, patch, finish);
    case Combination::sum: return combine_rows<Combination::sum>(rows, weights, patch, finish);
    case Combination::max: return combine_rows<Combination::max>(rows, weights, patch, finish);
  }
}

template <int kTaps, int kStride>
HWY_INLINE void slide_tile(const Sliding& sliding, const float* weights, const Patch& patch, const Finish& finish,
                           int64_t row, int64_t column, int64_t count) {
  constexpr int kRows = Sliding::kShortest;
  const int64_t pitch = (patch.columns + kLanes - 1) / kLanes * kLanes;
  Vector sums[kRows];
  HWY_UNROLL(7) for (Vector& sum : sums) sum = zeros();
  const float* const* pixels = sliding.pixels.table + row * kStride;
  for (int64_t line = 0; line < sliding.pixels.segments; ++line, pixels += sliding.pixels.count) {
    Vector taps[kTaps];
    HWY_UNROLL(7)
    for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + (line * kTaps + tap) * pitch + column);
    HWY_UNROLL(19) for (int at = 0; at < (kRows - 1) * kStride + kTaps; ++at) {
      const Vector x = load_first(pixels[at] + column, count);
      HWY_UNROLL(7) for (int i = 0; i < kRows; ++i) {
        if (const int tap = at - i * kStride; tap >= 0 && tap < kTaps) sums[i] = hn::MulAdd(x, taps[tap], sums[i]);
      }
    }
  }
  Finisher(finish, column, count).store_rows(sums, patch.result, patch.starts + row);
}

template <int kTaps, int kStride>
void slide_tiles(const Sliding& sliding, const float* weights, const Patch& patch, const Finish& finish) {
  for (int64_t done = 0; done < sliding.count; done += Sliding::kShortest) {
    // The last tile overlaps the one before.
    const int64_t row = std::min(done, sliding.count - Sliding::kShortest);
    int64_t column = 0;
    for (; column + kLanes <= patch.columns; column += kLanes)
      slide_tile<kTaps, kStride>(sliding, weights, patch, finish, row, column, kLanes);
    if (column < patch.columns)
      slide_tile<kTaps, kStride>(sliding, weights, patch, finish, row, column, (patch.columns - column) % kLanes);
  }
}

void slide_filter(const Sliding& sliding, const float* weights, const Patch& patch, const Finish& finish) {
  static constexpr decltype(&slide_tiles<3, 1>) kKernels[][2] = {{slide_tiles<3, 1>, slide_tiles<3, 2>},
                                                                 {slide_tiles<5, 1>, slide_tiles<5, 2>},
                                                                 {slide_tiles<7, 1>, slide_tiles<7, 2>}};
  kKernels[sliding.taps / 2 - 1][sliding.stride - 1](sliding, weights, patch, finish);
}

template <int kSegments>
HWY_INLINE void correlate_some(const Rows& rows, int64_t first, const float* amounts, int64_t columns, float* sums) {
  const float* const* const table = rows.table + first * rows.count;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = columns - column;
    Vector totals[kSegments];
    HWY_UNROLL(9) for (Vector& total : totals) total = zeros();
    for (int64_t row = 0; row < rows.count; ++row) {
      const Vector amount = load_first(amounts + row * columns + column, count);
      HWY_UNROLL(9)
      for (int i = 0; i < kSegments; ++i)
        totals[i] = hn::MulAdd(load_first(table[i * rows.count + row] + column, count), amount, totals[i]);
    }
    HWY_UNROLL(9) for (int i = 0; i < kSegments; ++i) {
      float* const sum = sums + (first + i) * columns + column;
      store_first(load_first(sum, count) + totals[i], sum, count);
    }
  }
}

void correlate_segments(const Rows& rows, const float* amounts, int64_t columns, float* sums) {
  constexpr int kAtOnce = 9;
  int64_t first = 0;
  for (; first + kAtOnce <= rows.segments; first += kAtOnce)
    correlate_some<kAtOnce>(rows, first, amounts, columns, sums);
  for (; first < rows.segments; ++first) correlate_some<1>(rows, first, amounts, columns, sums);
}

void route_to_maxima(const Rows& rows, const float* image, const float* outside, const float* amounts, int64_t columns,
                     float* to) {
  for (int64_t row = 0; row < rows.count; ++row, amounts += columns) {
    const auto pixel = [&](int64_t segment) { return rows.table[segment * rows.count + row]; };
    int64_t first = 0;
    while (first < rows.segments && pixel(first) == outside) ++first;
    for (int64_t column = 0; first < rows.segments && column < columns; column += kLanes) {
      const int64_t count = columns - column;
      Vector greatest = load_first(pixel(first) + column, count);
      Vector winner = splat(static_cast<float>(first));
      for (int64_t segment = first + 1; segment < rows.segments; ++segment) {
        const Vector x = load_first(pixel(segment) + column, count);
        winner = hn::IfThenElse(x > greatest, splat(static_cast<float>(segment)), winner);
        greatest = hn::IfThenElse(x > greatest, x, greatest);
      }
      const Vector amount = load_first(amounts + column, count);
      for (int64_t segment = first; segment < rows.segments; ++segment) {
        if (pixel(segment) == outside) continue;
        float* const sum = to + (pixel(segment) - image) + column;
        store_first(load_first(sum, count) + hn::IfThenElseZero(winner == splat(static_cast<float>(segment)), amount),
                    sum, count);
      }
    }
  }
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(combine_segments);
void combine_segments(Combination how, const Rows& rows, const float* weights, const Patch& patch,
                      const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(combine_segments)(how, rows, weights, patch, finish);
}

HWY_EXPORT(slide_filter);
void slide_filter(const Sliding& sliding, const float* weights, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(slide_filter)(sliding, weights, patch, finish);
}

HWY_EXPORT(correlate_segments);
void correlate_segments(const Rows& rows, const float* amounts, int64_t columns, float* sums) {
  HWY_DYNAMIC_DISPATCH(correlate_segments)(rows, amounts, columns, sums);
}

HWY_EXPORT(route_to_maxima);
void route_to_maxima(const Rows& rows, const float* image, const float* outside, const float* amounts, int64_t columns,
                     float* to) {
  HWY_DYNAMIC_DISPATCH(route_to_maxima)(rows, image, outside, amounts, columns, to);
}

}  // namespace transom::kernels::simd
#endif
