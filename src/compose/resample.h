#pragma once

#include <optional>

#include "ir/builder.h"

// Resizing and warping images. Sampling on a grid is the op `GridSample`, and at any points `sample_at`.
namespace transom::compose {

enum class ResizeKernel : uint8_t { nearest, linear, cubic, lanczos };

/// Where output pixel i lies in the input. `step` is the number of input pixels for each output pixel.
enum class Alignment : uint8_t {
  centres,            ///< (i + 0.5) step - 0.5
  centres_or_first,   ///< the same, but a single pixel lies at 0
  centres_symmetric,  ///< the same, with what rounding cut from the size shared between both ends
  centres_unshifted,  ///< (i + 0.5) step
  edges,              ///< i step
  corners,            ///< the first and last pixels coincide
  region,             ///< the first and last pixels lie at the axis' `start` and `end`
};

enum class Rounding : uint8_t { down, up, half_down, half_up };

struct Resampling {
  ResizeKernel kernel = ResizeKernel::linear;
  Alignment alignment = Alignment::centres;
  Rounding rounding = Rounding::down;  ///< of `nearest`
  double cubic_coefficient = -0.75;
  /// When shrinking, the kernel is widened by the step.
  bool antialias = false;
  /// Taps beyond the image are left out, and the others reweighted. Otherwise they repeat its border.
  bool exclude_outside = false;
  /// What a `region` has beyond the image.
  double extrapolation = 0;
};

struct ResizedAxis {
  int64_t axis = 0;
  Dim size;
  /// Output pixels for each input pixel, if that is not the ratio of the sizes.
  std::optional<double> scale;
  /// A float scalar to multiply by, for a source whose own rounding of the step decides which pixel is nearest.
  Value step;
  /// Of a `region`: float scalars, where 0 is the first pixel and 1 the last.
  Value start;
  Value end;
};

/// Uses an op that targets have natively where there is one. Only `nearest` takes integers.
Value resize(Builder& b, Value x, const std::vector<ResizedAxis>& axes, const Resampling& how);

/// Interpolates one axis at a vector of float positions, in pixels. There is no antialiasing.
Value resample_axis(Builder& b, Value x, int64_t axis, Value positions, const Resampling& how);

/// The grid for `GridSample` that maps an image of `sizes` through `theta`, which is [batch, axes, axes + 1].
Value affine_grid(Builder& b, Value theta, const Shape& sizes, bool align_corners);

}  // namespace transom::compose
