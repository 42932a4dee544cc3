#pragma once

#include <array>
#include <limits>

#include "reference/kernels/window.h"
#include "runtime/cpu/kernels/product.h"

namespace transom::kernels::fast {

/// [batch, channels, spatial...] of float32, with neighbouring channels. Padding and enlarging cost nothing, as the
/// image that windows slide over is only described: by where each of its rows and columns comes from.
struct Image {
  static constexpr int64_t kNone = -1;

  explicit Image(View source);

  View view;
  std::vector<Ints> sources;  ///< for each spatial axis, positions in the view
};

/// Where a sliding window finds its pixels, and where its results go. Everything is treated as three-dimensional.
class Windows {
 public:
  /// `result` is [batch, channels, positions...]. A pixel that the image lacks reads as `outside`.
  Windows(const Image& image, const Window& window, const View& result, float outside = 0);

  int64_t count() const { return results_.size(); }
  int64_t taps() const { return axes_[0].taps * axes_[1].taps * axes_[2].taps; }
  const float* outside() const { return outside_.data(); }

  /// Fills a table for `simd::Rows`, with a row for each window and a segment for each tap.
  void locate(const Memory& memory, int64_t first_channel, Extent windows, const float** table) const {
    locate(memory, first_channel, windows, {0, taps()}, table);
  }
  /// For some of the taps only.
  void locate(const Memory& memory, int64_t first_channel, Extent windows, Extent taps, const float** table) const {
    locate_in<float>(memory.floats(image_) + first_channel, outside_.data(), windows, taps, table);
  }
  /// In an image of floats or of integers.
  template <class T>
  void locate_in(const T* image, const T* outside, Extent windows, Extent taps, const T** table) const;
  void locate_results(Extent windows, int64_t* starts) const;

 private:
  static constexpr int64_t kOutside = std::numeric_limits<int64_t>::min();

  struct Axis {
    int64_t positions = 1;
    int64_t taps = 1;
    Ints offsets{0};  ///< [tap][position]
  };

  Place image_;
  int64_t batch_stride_;
  std::array<Axis, 3> axes_;
  std::vector<float> outside_;
  int64_t first_result_;
  Walk results_;
};

/// The offset of each of the taps of [groups, result channels, image channels, taps...].
Ints tap_offsets(const View& filters);

}  // namespace transom::kernels::fast
