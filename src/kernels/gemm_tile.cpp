#include "kernels/gemm_tile.h"

// Highway includes this file again for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kWidestPanel / 2>;
using Vector = hn::Vec<Tag>;

HWY_INLINE void multiply_row(const float* a, Vector b_low, Vector b_high, Vector& low, Vector& high) {
  const Vector factor = hn::Set(Tag(), *a);
  low = hn::MulAdd(factor, b_low, low);
  high = hn::MulAdd(factor, b_high, high);
}

HWY_INLINE void store_row(const Tile<float>& tile, int64_t row, Vector low, Vector high) {
  const Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  float* c = tile.c + row * tile.c_row_stride;
  if (tile.columns == 2 * lanes) {
    hn::StoreU(tile.accumulate ? hn::Add(low, hn::LoadU(tag, c)) : low, tag, c);
    hn::StoreU(tile.accumulate ? hn::Add(high, hn::LoadU(tag, c + lanes)) : high, tag, c + lanes);
    return;
  }
  float sums[kWidestPanel];
  hn::StoreU(low, tag, sums);
  hn::StoreU(high, tag, sums + lanes);
  for (int64_t j = 0; j < tile.columns; ++j) c[j] = tile.accumulate ? c[j] + sums[j] : sums[j];
}

/// The sums are separate variables because scalable vectors cannot be kept in arrays.
template <int kRows>
void multiply_rows(const Tile<float>& tile) {
  const Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const Vector zero = hn::Zero(tag);
  Vector low0 = zero, low1 = zero, low2 = zero, low3 = zero, low4 = zero, low5 = zero;
  Vector high0 = zero, high1 = zero, high2 = zero, high3 = zero, high4 = zero, high5 = zero;
  const int64_t row = tile.a_row_stride;
  const float* a = tile.a;
  const float* b = tile.panel;
  for (int64_t k = 0; k < tile.depth; ++k, a += tile.a_depth_stride, b += 2 * lanes) {
    const Vector b_low = hn::LoadU(tag, b);
    const Vector b_high = hn::LoadU(tag, b + lanes);
    multiply_row(a, b_low, b_high, low0, high0);
    if constexpr (kRows > 1) multiply_row(a + row, b_low, b_high, low1, high1);
    if constexpr (kRows > 2) multiply_row(a + 2 * row, b_low, b_high, low2, high2);
    if constexpr (kRows > 3) multiply_row(a + 3 * row, b_low, b_high, low3, high3);
    if constexpr (kRows > 4) multiply_row(a + 4 * row, b_low, b_high, low4, high4);
    if constexpr (kRows > 5) multiply_row(a + 5 * row, b_low, b_high, low5, high5);
  }
  store_row(tile, 0, low0, high0);
  if (kRows > 1) store_row(tile, 1, low1, high1);
  if (kRows > 2) store_row(tile, 2, low2, high2);
  if (kRows > 3) store_row(tile, 3, low3, high3);
  if (kRows > 4) store_row(tile, 4, low4, high4);
  if (kRows > 5) store_row(tile, 5, low5, high5);
}

void multiply_tile(const Tile<float>& tile) {
  switch (tile.rows) {
    case 1: return multiply_rows<1>(tile);
    case 2: return multiply_rows<2>(tile);
    case 3: return multiply_rows<3>(tile);
    case 4: return multiply_rows<4>(tile);
    case 5: return multiply_rows<5>(tile);
    default: return multiply_rows<kTileRows>(tile);
  }
}

int64_t panel_width() { return 2 * static_cast<int64_t>(hn::Lanes(Tag())); }

}  // namespace transom::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels {

HWY_EXPORT(multiply_tile);
HWY_EXPORT(panel_width);

int64_t float_panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }

void multiply_float_tile(const Tile<float>& tile) { HWY_DYNAMIC_DISPATCH(multiply_tile)(tile); }

}  // namespace transom::kernels
#endif
