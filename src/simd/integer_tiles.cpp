#include "simd/integer_tiles.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/integer_tiles.cpp"
#include <hwy/foreach_target.h>
#include "simd/dot-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

/// What a panel has for one instruction's depth.
template <class T>
constexpr int64_t kDotBytes = kPanelVectors* kLanes* kDotDepth<T>;

int64_t dot_depth() { return has_dot_products() ? kDotDepth<uint8_t> : kHasPairs ? kDotDepth<int16_t> : 0; }

void widen_bytes(const uint8_t* HWY_RESTRICT from, int64_t count, int16_t* HWY_RESTRICT to) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}

/// A `Quantizer` in registers. Its steps are counted from the zero point.
class Rounder {
 public:
  HWY_INLINE explicit Rounder(const Quantizer& how)
      : scale_(splat(how.scale)), lowest_(splat(-how.zero_point)), highest_(splat(255 - how.zero_point)) {}

  HWY_INLINE Vector rounded(Vector x) const { return (steps(x) - splat(kRounder)) * scale_; }
  HWY_INLINE IntegerVector bytes(Vector x) const { return bits_of(steps(x) - lowest_); }

 private:
  HWY_INLINE Vector steps(Vector x) const { return clamp(x / scale_, lowest_, highest_) + splat(kRounder); }

  Vector scale_;
  Vector lowest_;
  Vector highest_;
};

/// Stores one vector of each row as bytes. `places` are their offsets.
template <int kRows>
HWY_INLINE void requantize(const Vector (&sums)[kRows], const Requantization& how, const int64_t* places,
                           int64_t column) {
  const Requantization own = how;  // A store of bytes could change the original, for all that the compiler knows.
  const Rounder last(own.result);
  if (own.residual_bytes == nullptr) {
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) store_bytes(last.bytes(sums[i]), own.bytes + places[i] + column);
    return;
  }
  const Rounder first(own.sum);
  HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Tag>(), own.residual_bytes + places[i] + column);
    const Vector steps = hn::ConvertTo(Tag(), hn::PromoteTo(IntegerTag(), bytes)) - splat(own.residual.zero_point);
    const Vector total = hn::Max(first.rounded(sums[i]) + steps * splat(own.residual.scale), splat(own.low));
    store_bytes(last.bytes(total), own.bytes + places[i] + column);
  }
}

template <class T, int kRows, int kVectors>
HWY_NOINLINE void multiply_integer_tile(const IntegerStrip& strip, const Patch& patch, const Finish& finish,
                                        int64_t row, uintptr_t ahead, uintptr_t ahead_step) {
  constexpr bool kTakesBytes = std::is_same_v<T, uint8_t>;
  const T* const* const table = *std::get_if<const T* const*>(&strip.table);
  IntegerVector sums[kRows][kVectors];
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    const IntegerVector start =
        load_integers(strip.columns.sums + j * kLanes) * splat_bits((kTakesBytes ? kLeftBias : 0) - strip.zero_point);
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) sums[i][j] = start;
  }
  const int8_t* panel = strip.panel;
  for (int64_t segment = 0; segment < strip.segments; ++segment) {
    const T* rows[kRows];
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) rows[i] = table[segment * strip.rows + row + i];
    for (int64_t at = 0, end = strip.dots * kDotDepth<T>; at < end;
         at += kDotDepth<T>, panel += kDotBytes<T>, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      IntegerVector right[kVectors];
      HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
        const int8_t* const weights = panel + j * kLanes * kDotDepth<T>;
        right[j] = kTakesBytes ? load_integers(weights) : load_pairs(weights);
      }
      HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
        const IntegerVector left = splat_bytes(rows[i] + at);
        HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
          sums[i][j] = kTakesBytes ? dot(sums[i][j], left, right[j]) : dot_of_pairs(sums[i][j], left, right[j]);
        }
      }
    }
  }
  float* const result = patch.result;
  const int32_t* const row_sums = strip.row_sums;
  int64_t starts[kRows];
  std::copy_n(patch.starts + row, kRows, starts);
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    const int64_t column = patch.first_column + j * kLanes;
    const Finisher finisher(finish, column, j + 1 < kVectors ? kLanes : patch.columns - j * kLanes);
    const Vector scale = load(strip.columns.scales + j * kLanes) * splat(strip.scale);
    const IntegerVector zero_points = load_integers(strip.columns.zero_points + j * kLanes);
    Vector finished[kRows];
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
      const IntegerVector sum =
          row_sums != nullptr ? sums[i][j] - zero_points * splat_bits(row_sums[row + i]) : sums[i][j];
      finished[i] = finisher.finished(hn::ConvertTo(Tag(), sum) * scale, starts[i]);
    }
    if (strip.requantization != nullptr) {
      requantize(finished, *strip.requantization, starts, column);
    } else {
      HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) finisher.store(finished[i], result, starts[i]);
    }
  }
}

template <class T, int kVectors>
void multiply_integer_tiles(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  if constexpr (kVectors > 1) {
    if (patch.columns <= (kVectors - 1) * kLanes) return multiply_integer_tiles<T, kVectors - 1>(strip, patch, finish);
  }
  static constexpr decltype(&multiply_integer_tile<T, 1, kVectors>) kTiles[] = {
      multiply_integer_tile<T, 1, kVectors>, multiply_integer_tile<T, 2, kVectors>,
      multiply_integer_tile<T, 3, kVectors>, multiply_integer_tile<T, 4, kVectors>,
      multiply_integer_tile<T, 5, kVectors>, multiply_integer_tile<T, 6, kVectors>};
  // The tiles share the prefetching of the next panel, which follows this one.
  const int64_t steps = strip.segments * strip.dots;
  const int64_t tiles = (strip.rows + kTileRows - 1) / kTileRows;
  const int64_t step = std::min<int64_t>((kDotBytes<T> + tiles - 1) / tiles, 64);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(strip.panel) + steps * kDotBytes<T>;
  for (int64_t row = 0, rows = 0; row < strip.rows; row += rows, ahead += step * steps) {
    rows = tile_rows(strip.rows - row);
    kTiles[rows - 1](strip, patch, finish, row, ahead, step);
  }
}

void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  if constexpr (kHasPairs) {
    if (std::holds_alternative<const int16_t* const*>(strip.table))
      return multiply_integer_tiles<int16_t, kPanelVectors>(strip, patch, finish);
  }
  multiply_integer_tiles<uint8_t, kPanelVectors>(strip, patch, finish);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(dot_depth);
int64_t dot_depth() { return HWY_DYNAMIC_DISPATCH(dot_depth)(); }

HWY_EXPORT(widen_bytes);
void widen_bytes(const uint8_t* from, int64_t count, int16_t* to) {
  HWY_DYNAMIC_DISPATCH(widen_bytes)(from, count, to);
}

HWY_EXPORT(multiply_integer_strip);
void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_integer_strip)(strip, patch, finish);
}

}  // namespace transom::kernels::simd
#endif
