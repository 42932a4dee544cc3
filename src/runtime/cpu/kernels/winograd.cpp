// A 3x3 convolution by Winograd's method, in tiles of 4x4 results.
//
// The method mixes all 36 pixels of a tile into each result, and the unwanted ones only cancel up to rounding. That
// would turn the zeros in a hole into noise, and spread a NaN. So a result whose own window is far fainter than its
// tile, or whose tile is not finite, is computed again alone: from a tile that has zeros outside that window.

#include "simd/winograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/cpu/kernels/convolution.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

using simd::kWinogradPoints;

constexpr int64_t kTileSide = 4;
constexpr int64_t kTilePixels = kTileSide * kTileSide;
constexpr int64_t kSourceSide = kTileSide + 2;

/// Whether a result of a tile reads one of its source pixels. Both are numbered row by row.
bool reads(int64_t result, int64_t source) {
  const int64_t down = source / kSourceSide - result / kTileSide;
  const int64_t across = source % kSourceSide - result % kTileSide;
  return 0 <= down && down < 3 && 0 <= across && across < 3;
}

/// A bit for each result that the rest of its tile would disturb.
uint32_t disturbed_results(std::span<const float, kWinogradPoints> masses) {
  constexpr float kFaintShare = 0x1p-12F;
  const float faint = kFaintShare * std::reduce(masses.begin(), masses.end());
  if (!std::isfinite(faint)) return (1U << kTilePixels) - 1;
  // Every window has one of the four pixels in the middle.
  if (std::min({masses[14], masses[15], masses[20], masses[21]}) >= faint) return 0;
  uint32_t found = 0;
  for (int64_t result = 0; result < kTilePixels; ++result) {
    const float* row = &masses[result / kTileSide * kSourceSide + result % kTileSide];
    float own = 0;
    for (int i = 0; i < 3; ++i, row += kSourceSide) own += row[0] + row[1] + row[2];
    found |= own < faint ? 1U << result : 0;
  }
  return found;
}

/// The result, with one position for each tile.
View tiles_of(const View& result) {
  return result.sliced(2, 0, ceil_div(result.shape[2], kTileSide), kTileSide)
      .sliced(3, 0, ceil_div(result.shape[3], kTileSide), kTileSide);
}

/// The distance between the points of a transform. An odd number of cache lines spreads them over all sets.
int64_t plane_for(int64_t floats) { return (ceil_div(floats, simd::kMostLanes) | 1) * simd::kMostLanes; }

class Winograd final : public Layer {
 public:
  Winograd(const Image& image, const View& filters, const Window& window, const View& result)
      : Layer(result.buffer, result.shape[1]),
        tiles_(image, {{kSourceSide, kSourceSide}, {kTileSide, kTileSide}, {1, 1}, window.pad_before},
               tiles_of(result)),
        filters_(filters),
        taps_(tap_offsets(filters)),
        height_(result.shape[2]),
        width_(result.shape[3]),
        channels_(filters.shape[2]),
        panel_width_(simd::panel_width()),
        group_panels_(ceil_div(filters.shape[1], panel_width_)),
        panels_(filters.shape[0] * group_panels_) {
    // A block reads all its filters, so it needs more tiles to pay for them where they come from far away.
    const int64_t threads = thread_count();
    const bool filters_are_near = packed_size() * sizeof(float) <= 4 << 20;
    const int64_t most_tiles = filters_are_near ? 24 : 48;
    const bool by_tiles = tiles_.count() >= threads * most_tiles / 2 || panels_ < threads;
    tile_blocks_ = ceil_div(tiles_.count(), most_tiles);
    if (by_tiles) tile_blocks_ = std::min(ceil_div(tile_blocks_, threads) * threads, tiles_.count());
    panel_blocks_ = by_tiles ? 1 : threads;
  }

  int64_t packed_size() const override { return panel_offset(panels_); }

  /// [panel][point][channel][column]
  void pack(const Memory& memory, float* packed) const override {
    constexpr int64_t kChannelsAtOnce = 32;
    const int64_t pieces = ceil_div(channels_, kChannelsAtOnce);
    parallel_for(panels_ * pieces, 9 * kChannelsAtOnce * panel_width_, [&](int64_t begin, int64_t end) {
      const Scratch<float> plain(std::ssize(taps_) * kChannelsAtOnce * panel_width_);
      for (int64_t index = begin; index < end; ++index) {
        const Extent columns = columns_in_group(index / pieces);
        const Extent depth = Extent::piece(index % pieces, kChannelsAtOnce, channels_);
        const int64_t width = simd::whole_vectors(columns.count);
        const Ints& strides = filters_.strides;
        const int64_t first =
            group_of(index / pieces) * strides[0] + columns.first * strides[1] + depth.first * strides[2];
        simd::pack_panel({memory.elements(filters_) + first, taps_, depth.count, strides[2], columns.count, strides[1]},
                         plain.data());
        simd::transform_filters(plain.data(), depth.count * width,
                                packed + panel_offset(index / pieces) + depth.first * width, channels_ * width);
      }
    });
  }

  void run(const Memory& memory) const override {
    const int64_t blocks = tile_blocks_ * panel_blocks_;
    with_packed(memory, [&](const float* packed) {
      parallel_for(blocks, tiles_.count() * packed_size() / blocks / simd::kMostLanes, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          run_block(memory, packed, share(index % tile_blocks_, tile_blocks_, tiles_.count()),
                    share(index / tile_blocks_, panel_blocks_, panels_));
        }
      });
    });
  }

 private:
  static Extent share(int64_t index, int64_t shares, int64_t size) {
    return {size * index / shares, size * (index + 1) / shares - size * index / shares};
  }

  // Panels are numbered through all groups, and each lies within one.
  int64_t group_of(int64_t panel) const { return panel / group_panels_; }
  Extent columns_in_group(int64_t panel) const {
    return Extent::piece(panel % group_panels_, panel_width_, filters_.shape[1]);
  }
  Extent columns_of(int64_t panel) const {
    const Extent own = columns_in_group(panel);
    return {group_of(panel) * filters_.shape[1] + own.first, own.count};
  }
  int64_t panel_offset(int64_t panel) const {
    return kWinogradPoints * channels_ *
           (group_of(panel) * simd::whole_vectors(filters_.shape[1]) + columns_in_group(panel).first);
  }

  void run_block(const Memory& memory, const float* packed, Extent tiles, Extent panels) const {
    const Scratch<int64_t> corners(tiles.count);
    const Scratch<int64_t> pixels(kTilePixels * tiles.count);
    const std::span all(pixels.data(), kTilePixels * tiles.count);
    locate_pixels(tiles, corners.data(), pixels.data());
    for (int64_t first = panels.first, end = 0; first < panels.end(); first = end) {
      end = std::min((group_of(first) + 1) * group_panels_, panels.end());
      run_group(memory, packed, tiles, all, {first, end - first});
    }
    const int64_t first_column = columns_of(panels.first).first;
    epilogue_.rest.run(memory, {all.begin(), std::ranges::remove(all, -1).begin()}, first_column,
                       columns_of(panels.end() - 1).end() - first_column);
  }

  /// Writes each result once, since a residual may lie in its place.
  void run_group(const Memory& memory, const float* packed, Extent tiles, std::span<const int64_t> pixels,
                 Extent panels) const {
    const Scratch<const float*> table(kWinogradPoints * tiles.count);
    const Scratch<float> masses(kWinogradPoints * tiles.count);
    const Scratch<int64_t> together(std::ssize(pixels));
    const Scratch<int64_t> alone(std::ssize(pixels));
    const simd::Rows sources{table.data(), tiles.count, kWinogradPoints};
    tiles_.locate(memory, group_of(panels.first) * channels_, tiles, table.data());
    simd::weigh_pixels(sources, channels_, masses.data());
    std::ranges::copy(pixels, together.data());
    int64_t count = 0;
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const std::span<const float, kWinogradPoints> own(&masses[tile * kWinogradPoints], kWinogradPoints);
      for (uint32_t bits = disturbed_results(own); bits != 0; bits &= bits - 1) {
        const int64_t result = tile * kTilePixels + std::countr_zero(bits);
        if (std::exchange(together[result], -1) >= 0) alone[count++] = result;
      }
    }
    convolve_tiles(memory, packed, sources, together.data(), panels);
    for (int64_t done = 0; done < count; done += tiles.count) {
      const std::span results(&alone[done], std::min(tiles.count, count - done));
      convolve_alone(memory, packed, sources, pixels, results, panels);
    }
  }

  /// `results` are positions in `pixels`.
  void convolve_alone(const Memory& memory, const float* packed, const simd::Rows& sources,
                      std::span<const int64_t> pixels, std::span<const int64_t> results, Extent panels) const {
    const int64_t count = std::ssize(results);
    const Scratch<const float*> table(kWinogradPoints * count);
    const Scratch<int64_t> starts(kTilePixels * count);
    std::fill_n(starts.data(), kTilePixels * count, -1);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t tile = results[i] / kTilePixels;
      const int64_t result = results[i] % kTilePixels;
      starts[i * kTilePixels + result] = pixels[results[i]];
      for (int64_t source = 0; source < kWinogradPoints; ++source) {
        table[source * count + i] =
            reads(result, source) ? sources.table[source * sources.count + tile] : tiles_.outside();
      }
    }
    convolve_tiles(memory, packed, {table.data(), count, kWinogradPoints}, starts.data(), panels);
  }

  /// `pixels` are as `locate_pixels` gives them, and the panels are of one group.
  void convolve_tiles(const Memory& memory, const float* packed, const simd::Rows& tiles, const int64_t* pixels,
                      Extent panels) const {
    const int64_t depth = simd::whole_vectors(channels_);
    const int64_t image_plane = plane_for(tiles.count * depth);
    const int64_t product_plane = plane_for(tiles.count * panel_width_);
    const Scratch<float> image_points(kWinogradPoints * image_plane);
    const Scratch<float> product_points(kWinogradPoints * product_plane);
    const Scratch<const float*> table(tiles.count);
    const Scratch<int64_t> rows(tiles.count);
    simd::transform_tiles(tiles, channels_, image_points.data(), image_plane);
    for (int64_t tile = 0; tile < tiles.count; ++tile) table[tile] = &image_points[tile * depth];
    for (int64_t index = panels.first; index < panels.end(); ++index) {
      const Extent columns = columns_of(index);
      const int64_t width = simd::whole_vectors(columns.count);
      for (int64_t tile = 0; tile < tiles.count; ++tile) rows[tile] = tile * width;
      const float* filters = packed + panel_offset(index);
      for (int64_t point = 0; point < kWinogradPoints; ++point, filters += channels_ * width) {
        simd::multiply_strip(
            {{table.data(), tiles.count}, point * image_plane, channels_, 1, filters, filters + channels_ * width},
            {&product_points[point * product_plane], rows.data(), 0, width}, {});
      }
      simd::restore_tiles(product_points.data(), product_plane, tiles.count,
                          {memory.floats(result_), pixels, columns.first, columns.count}, epilogue_.finish(memory));
    }
  }

  /// Where each tile's pixels start in the result, or -1 for those beyond its edge.
  void locate_pixels(Extent tiles, int64_t* corners, int64_t* pixels) const {
    tiles_.locate_results(tiles, corners);
    for (const int64_t corner : std::span(corners, tiles.count)) {
      const int64_t rows = height_ - corner / row_length_ / width_ % height_;
      const int64_t columns = width_ - corner / row_length_ % width_;
      for (int64_t y = 0; y < kTileSide; ++y) {
        for (int64_t x = 0; x < kTileSide; ++x)
          *pixels++ = y < rows && x < columns ? corner + (y * width_ + x) * row_length_ : -1;
      }
    }
  }

  Windows tiles_;
  View filters_;
  Ints taps_;
  int64_t height_;
  int64_t width_;
  int64_t channels_;  ///< of the image, in each group
  int64_t panel_width_;
  int64_t group_panels_;
  int64_t panels_;
  int64_t tile_blocks_;
  int64_t panel_blocks_;
};

}  // namespace

bool suits_winograd(const View& filters, const Window& window, const View& result, bool packs_each_run) {
  const Ints ones{1, 1};
  if (window.kernel != Ints{3, 3} || window.strides != ones || window.dilations != ones) return false;
  // In multiply-adds for each pair of channels. A weight takes as long as about 24 of them to come from memory.
  constexpr double kWeightCost = 24;
  const auto inputs = static_cast<double>(filters.shape[2]);
  const auto outputs = static_cast<double>(filters.shape[1]);
  const auto positions = [](const View& x) { return static_cast<double>(x.sliced(1, 0, 1).size()); };
  const double tiles = positions(tiles_of(result));
  const double direct = 9 * std::max(positions(result), kWeightCost);
  const double transforms = tiles * (300 / outputs + 300 / inputs);
  const double winograd =
      kWinogradPoints * (std::max(tiles, kWeightCost) + (packs_each_run ? kWeightCost : 0)) + transforms;
  return winograd < 0.9 * direct;
}

std::unique_ptr<Layer> winograd_convolution(const Image& image, const View& filters, const Window& window,
                                            const View& result) {
  return std::make_unique<Winograd>(image, filters, window, result);
}

}  // namespace transom::kernels::fast
