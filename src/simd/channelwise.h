#pragma once

#include "simd/tiles.h"

// Sliding windows in which channels do not meet. The channels are a patch's columns, which start at 0.
namespace transom::kernels::simd {

enum class Combination : uint8_t { weighted_sum, sum, max };

/// Combines each row's segments. `weights` is [segment][columns, in whole vectors].
void combine_segments(Combination how, const Rows& rows, const float* weights, const Patch& patch,
                      const Finish& finish);

/// A weighted sum along a line of an image, which loads each pixel once for all the taps that meet it.
struct Sliding {
  static constexpr int64_t kShortest = 7;

  /// A row for each pixel of the padded line, and a segment for each line of the filter.
  Rows pixels;
  int64_t taps;  ///< in a line of the filter
  int64_t stride;
  int64_t count;  ///< of the results

  bool has_kernel() const { return count >= kShortest && (taps == 3 || taps == 5 || taps == 7) && stride <= 2; }
};

void slide_filter(const Sliding& sliding, const float* weights, const Patch& patch, const Finish& finish);

/// Adds to sums[segment][column] the products of that segment of each row with a row of `amounts`.
void correlate_segments(const Rows& rows, const float* amounts, int64_t columns, float* sums);

/// For each row, adds a row of `amounts` where the first greatest of its segments is, but in `to` and not in `image`.
/// Segments that equal `outside` are skipped.
void route_to_maxima(const Rows& rows, const float* image, const float* outside, const float* amounts, int64_t columns,
                     float* to);

}  // namespace transom::kernels::simd
