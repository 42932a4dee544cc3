#include "simd/tiles.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/tiles.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

/// Walks through the next panel while this one is multiplied, so that weights arrive from memory unnoticed.
struct Lookahead {
  uintptr_t address;
  uintptr_t step;

  HWY_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

/// The same for weights that are not packed yet. They lie in pieces, so some are fetched before each tile.
class SourceLookahead {
 public:
  SourceLookahead(const Runs& runs, int64_t tiles)
      : runs_(runs), lines_per_tile_((runs.count * ((runs.length + kLine - 1) / kLine) + tiles - 1) / tiles) {}

  HWY_INLINE void advance() {
    for (int64_t line = 0; line < lines_per_tile_ && run_ < runs_.count; ++line) {
      __builtin_prefetch(runs_.first + run_ * runs_.stride + offset_, 0, 2);
      offset_ += kLine;
      if (offset_ < runs_.length) continue;
      offset_ = 0;
      ++run_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  Runs runs_;
  int64_t lines_per_tile_;
  int64_t run_ = 0;
  int64_t offset_ = 0;
};

/// A line that another core has read must be taken from it before it is written, which can take as long as a tile.
template <int kRows, int kVectors>
HWY_INLINE void prefetch_results(const Patch& patch, int64_t row, const Finish& finish) {
  HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
    const int64_t start = patch.starts[row + i] + patch.first_column;
    HWY_UNROLL(4) for (int64_t at = start; at < start + kVectors * kLanes; at += kMostLanes) {
      prefetch_for_writing(patch.result + at);
      if (finish.residual != nullptr) __builtin_prefetch(finish.residual + at);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Vector (&sums)[kVectors][kRows], const Patch& patch, int64_t row, const Finish& finish,
                            bool accumulates) {
  float* const result = patch.result;
  const int64_t* const starts = patch.starts + row;
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    const int64_t column = patch.first_column + j * kLanes;
    const int64_t count = j + 1 < kVectors ? kLanes : patch.columns - j * kLanes;
    if (accumulates) {
      HWY_UNROLL(6)
      for (int i = 0; i < kRows; ++i) sums[j][i] = sums[j][i] + load_first(result + starts[i] + column, count);
    }
    Finisher(finish, column, count).store_rows(sums[j], result, starts);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Strip& strip, const Patch& patch, const Finish& finish, int64_t row,
                                Lookahead ahead) {
  Vector sums[kVectors][kRows];
  HWY_UNROLL(24) for (int i = 0; i < kRows * kVectors; ++i) sums[i / kRows][i % kRows] = zeros();
  prefetch_results<kRows, kVectors>(patch, row, finish);
  const float* panel = strip.panel;
  for (int64_t segment = 0; segment < strip.rows.segments; ++segment) {
    const float* rows[kRows];
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) rows[i] = strip.rows.table[segment * strip.rows.count + row + i];
    const float* const end = panel + strip.depth * kVectors * kLanes;
    if (HWY_UNLIKELY(rows[0] == strip.padding) && std::count(rows, rows + kRows, strip.padding) == kRows) panel = end;
    for (int64_t at = strip.first; panel != end; at += strip.stride, panel += kVectors * kLanes) {
      ahead.advance();
      Vector right[kVectors];
      HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) right[j] = load(panel + j * kLanes);
      HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
        const Vector left = splat(rows[i][at]);
        HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) sums[j][i] = hn::MulAdd(left, right[j], sums[j][i]);
      }
    }
  }
  finish_tile(sums, patch, row, finish, strip.accumulates);
}

template <int kVectors>
void multiply_tiles(const Strip& strip, const Patch& patch, const Finish& finish) {
  if constexpr (kVectors > 1) {
    if (patch.columns <= (kVectors - 1) * kLanes) return multiply_tiles<kVectors - 1>(strip, patch, finish);
  }
  const int64_t tiles = (strip.rows.count + kTileRows - 1) / kTileRows;
  const int64_t step = std::min<int64_t>((kVectors * kLanes * sizeof(float) + tiles - 1) / tiles, 64);
  Lookahead ahead{reinterpret_cast<uintptr_t>(strip.ahead != nullptr ? strip.ahead : strip.panel),
                  static_cast<uintptr_t>(strip.ahead != nullptr ? step : 0)};
  SourceLookahead source_ahead(strip.source_ahead, tiles);
  for (int64_t row = 0; row < strip.rows.count;) {
    source_ahead.advance();
    const int64_t rows = tile_rows(strip.rows.count - row);
    static constexpr decltype(&multiply_tile<1, kVectors>) kTiles[] = {
        multiply_tile<1, kVectors>, multiply_tile<2, kVectors>, multiply_tile<3, kVectors>,
        multiply_tile<4, kVectors>, multiply_tile<5, kVectors>, multiply_tile<6, kVectors>};
    kTiles[rows - 1](strip, patch, finish, row, ahead);
    ahead.address += ahead.step * strip.rows.segments * strip.depth;
    row += rows;
  }
}

void multiply_strip(const Strip& strip, const Patch& patch, const Finish& finish) {
  multiply_tiles<kPanelVectors>(strip, patch, finish);
}

int64_t repeat_multiply_adds(int64_t rounds) {
  constexpr int kSums = kTileRows * kPanelVectors;
  volatile float opaque = 0.5F;
  const Vector factor = splat(opaque);
  Vector sums[kSums];
  HWY_UNROLL(24) for (Vector& sum : sums) sum = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(24) for (Vector& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  HWY_UNROLL(24) for (const Vector& sum : sums) opaque = hn::GetLane(sum);
  return rounds * kSums * kLanes;
}

int64_t lane_count() { return kLanes; }
int64_t panel_width() { return kPanelVectors * kLanes; }

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(lane_count);
int64_t lane_count() { return HWY_DYNAMIC_DISPATCH(lane_count)(); }

HWY_EXPORT(panel_width);
int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

HWY_EXPORT(multiply_strip);
void multiply_strip(const Strip& strip, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_strip)(strip, patch, finish);
}

HWY_EXPORT(repeat_multiply_adds);
int64_t repeat_multiply_adds(int64_t rounds) { return HWY_DYNAMIC_DISPATCH(repeat_multiply_adds)(rounds); }

}  // namespace transom::kernels::simd
#endif
