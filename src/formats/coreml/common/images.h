#pragma once

#include "ir/builder.h"

// Resizing, cropping and rearranging images, and choosing among boxes, with Core ML's conventions.
namespace transom::coreml {

/// Where pixel i of n lies on an axis of `size` pixels. The first four are in the order of both formats.
enum class Sampling : uint8_t {
  strict_corners,  ///< i (size - 1) / (n - 1)
  corners,         ///< the same, but a single pixel lies in the middle
  edges,           ///< i size / n
  offset_corners,  ///< (i + 0.5) max(size - 1, 1) / n
  centres,         ///< (i + 0.5) size / n - 0.5
};

/// These resize as many of the last axes as there are `sizes`. Nearest neighbours are sampled at edges or centres.
Value resized_linearly(Builder& b, Value x, const Shape& sizes, Sampling sampling);
Value resized_to_nearest(Builder& b, Value x, const Shape& sizes, Sampling sampling);

/// The last two sizes of x, multiplied and rounded down.
Shape scaled_sizes(Builder& b, Value x, double height_factor, double width_factor);

/// In the order of both formats.
enum class BoxLayout : uint8_t { corners_height_first, corners_width_first, centre_height_first, centre_width_first };

struct Cropping {
  Ints sizes;
  Sampling sampling;
  BoxLayout layout;
  bool normalized;
  double scale;
  double outside = 0;
};
/// Box n, of [count, 4], from the image `images[n]`: [count, channels, sizes...].
Value cropped(Builder& b, Value x, Value boxes, Value images, const Cropping& how);
/// `regions` are [count, 1, 4, 1, 1], and cut from every image, or [count, 1, 5, 1, 1], and name their image first.
/// Gives [count, images, channels, sizes...].
Value cropped_regions(Builder& b, Value x, Value regions, const Cropping& how);

struct BoxSelection {
  Value most_overlap;
  /// May be absent.
  Value least_score;
  int64_t most_boxes;
  bool per_class;
};
/// Non-maximum suppression of boxes [batch, count, 4], as centre and size, with scores [batch, count, classes].
/// Gives the boxes, scores and int32 positions of those chosen, filled up with zeros or -1, and their number.
Values selected_boxes(Builder& b, Value boxes, Value scores, const BoxSelection& how);

}  // namespace transom::coreml
