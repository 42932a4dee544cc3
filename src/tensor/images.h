// A picture is what image files and libraries hold: bytes as height x width, or height x width x channels in the order
// red, green, blue, alpha. A model takes and gives images as 1 x channels x height x width, in its own color layout.
#pragma once

#include "tensor/tensor.h"
#include "transom/options.h"

namespace transom {

inline bool is_gray(ColorLayout layout) {
  return layout == ColorLayout::grayscale || layout == ColorLayout::grayscale_fp16;
}
inline int64_t channel_count(ColorLayout layout) { return is_gray(layout) ? 1 : 3; }

bool is_picture(const Tensor& tensor);
/// Alpha is dropped, and color becomes gray, or gray color, as the layout needs.
Tensor image_from_picture(const Tensor& picture, ColorLayout layout);
/// Rounds and clamps to bytes, as a device does.
Tensor picture_from_image(const Tensor& image, ColorLayout layout);

}  // namespace transom
