#pragma once

#include "ir/builder.h"

// Cutting signals and images into windows, adding windows back together, and the transforms that rest on that.
namespace transom::compose {

/// Replaces an axis by two, [taps, frames], holding every window that fits.
Value frames(Builder& b, Value x, int64_t axis, const Dim& taps, const Dim& stride, int64_t dilation = 1);

/// The reverse: sums the axes [taps, frames] from `axis` on into one of `size`, which starts `skipped` elements in.
Value overlap_add(Builder& b, Value x, int64_t axis, const Dim& skipped, const Dim& size, const Dim& stride,
                  int64_t dilation = 1);

/// A window on the spatial axes of [batch, channels, spatial...], with an entry for each. Padding is zeros.
struct Patch {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;

  /// Fails unless the attributes are valid, and the window fits in an image of `sizes`.
  Shape positions(Builder& b, const Shape& sizes) const;
};

/// Every patch as a column: [batch, channels * taps, positions].
Value image_to_columns(Builder& b, Value x, const Patch& patch);
/// The reverse, for an image whose spatial axes have `sizes`. Overlaps add up.
Value columns_to_image(Builder& b, Value columns, const Shape& sizes, const Patch& patch);

/// The complex spectrum of each windowed frame of the last axis, as [..., frames, bins]. The signal is not padded.
/// `window` is a vector with the length of a frame.
Value stft(Builder& b, Value signal, Value window, const Dim& hop, bool onesided, FftDivisor divisor = FftDivisor::one);

}  // namespace transom::compose
