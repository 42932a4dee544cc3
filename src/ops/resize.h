#pragma once

#include <optional>

#include "ops/builder.h"

namespace transom {

enum class ResizeFilter : uint8_t {
  nearest,        ///< samples at the output pixel's left edge
  nearest_exact,  ///< samples at its centre
  linear,
  cubic,  ///< Keys' kernel with a = -0.75
};

struct Resizing {
  ResizeFilter filter;
  Dim size;
  bool align_corners = false;
  /// Output pixels per input pixel, if that is not the ratio of the sizes.
  std::optional<double> scale;
};

/// Resamples one axis, by gathering at computed positions. Positions are float32, as in PyTorch.
Value resize_axis(Builder& b, Value x, int64_t axis, const Resizing& resizing);

}  // namespace transom
