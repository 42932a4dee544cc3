#pragma once

#include "simd/tiles.h"

// Winograd's F(4x4, 3x3). A 6x6 tile of the image and a 3x3 filter are each evaluated at 36 points, where the
// convolution is 36 products in place of 144. Point p of anything is `p * plane` floats on.
namespace transom::kernels::simd {

constexpr int64_t kWinogradPoints = 36;

/// `filters` is [tap][count], and `count` is whole vectors.
void transform_filters(const float* filters, int64_t count, float* points, int64_t plane);

/// Each row is a tile, with a segment for each of its 36 pixels. Writes [tile][channels, in whole vectors].
void transform_tiles(const Rows& tiles, int64_t channels, float* points, int64_t plane);

/// Writes [tile][pixel]: the sum of the magnitudes of each pixel's channels.
void weigh_pixels(const Rows& tiles, int64_t channels, float* masses);

/// `points` holds [tile][columns, in whole vectors]. The patch has 16 rows for each tile; a negative start drops one.
void restore_tiles(const float* points, int64_t plane, int64_t tiles, const Patch& patch, const Finish& finish);

}  // namespace transom::kernels::simd
