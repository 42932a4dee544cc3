#pragma once

#include "compose/windows.h"

// The layers of object detectors.
namespace transom::compose {

/// Greedy suppression, in each row by itself.
struct Suppression {
  Value boxes;   ///< [rows, count, 4]: the lesser two coordinates, then the greater two
  Value scores;  ///< [rows, count]
  /// A scalar: a box goes if its intersection over union with a better one that stays is above this.
  Value most_overlap;
  Value eligible;   ///< optional bools, [rows, count]: the other boxes are never kept
  Value most_kept;  ///< an optional integer scalar, for each row
  Value classes;    ///< optional integers, [rows, count]: only boxes of one class suppress each other
};

/// Both are [rows, count], from the best score to the worst.
struct Survivors {
  Value order;  ///< the positions of the boxes
  Value kept;
};

Survivors suppress_overlaps(Builder& b, const Suppression& task);

/// Boxes on a batch of images, each of which is pooled to a grid of cells.
struct Regions {
  Value images;  ///< [count], indices into the batch
  Value boxes;   ///< [count, 4]: left, top, right, bottom
  double scale = 1;
  int64_t rows = 1;
  int64_t columns = 1;
};

struct RegionSampling {
  /// Along each side of a cell, or 0 for about one to a pixel.
  int64_t samples = 0;
  /// Whether box coordinates count from the image's edge. If not, a box is at least one pixel wide.
  bool half_pixel = false;
  /// Takes the greatest of the weighted neighbours of all samples, in place of the mean of the samples.
  bool takes_max = false;
};

// Both give [count, channels, rows, columns].
Value roi_align(Builder& b, Value x, const Regions& regions, const RegionSampling& how);
/// The maximum of each cell, with the boxes rounded to whole pixels. An empty cell gives 0.
Value roi_max_pool(Builder& b, Value x, const Regions& regions);

/// A convolution whose taps are displaced. The patch's kernel is taken from the weight.
struct Deformation {
  Value offsets;  ///< [batch, offset groups * taps * spatial axes, positions...]
  Value mask;     ///< optional, [batch, offset groups * taps, positions...]
  Patch patch;
  int64_t groups = 1;
  int64_t offset_groups = 1;
};

/// The bias may be absent.
Value deformable_conv(Builder& b, Value x, Value weight, Value bias, Deformation how);

}  // namespace transom::compose
