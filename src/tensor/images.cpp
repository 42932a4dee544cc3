#include "tensor/images.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "tensor/cast.h"

namespace transom {
namespace {

/// ITU-R BT.601, in fixed point.
uint8_t luma(const uint8_t* rgb) { return (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16; }

}  // namespace

bool is_picture(const Tensor& tensor) {
  return tensor.dtype() == DType::u8 &&
         (tensor.rank() == 2 || (tensor.rank() == 3 && tensor.shape()[2] >= 1 && tensor.shape()[2] <= 4));
}

Tensor image_from_picture(const Tensor& picture, ColorLayout layout) {
  const int64_t stride = picture.rank() == 2 ? 1 : picture.shape()[2];
  const int64_t count = picture.shape()[0] * picture.shape()[1];
  Tensor image(DType::u8, {1, channel_count(layout), picture.shape()[0], picture.shape()[1]});
  auto* out = image.mutable_data<uint8_t>();
  for (int64_t channel = 0; channel < channel_count(layout); ++channel) {
    const int64_t source = layout == ColorLayout::bgr ? 2 - channel : channel;
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* pixel = picture.data<uint8_t>() + i * stride;
      *out++ = stride < 3 ? pixel[0] : is_gray(layout) ? luma(pixel) : pixel[source];
    }
  }
  return image;
}

Tensor picture_from_image(const Tensor& image, ColorLayout layout) {
  const int64_t channels = channel_count(layout);
  const Ints& shape = image.shape();
  check(image.rank() == 4 && shape[0] == 1 && shape[1] == channels, "{} is not an image of 1 x {} x height x width",
        fmt::format("{}[{}]", image.dtype(), join(image.shape())), channels);
  const Tensor values = cast(image, DType::f32);
  const int64_t count = shape[2] * shape[3];
  Tensor picture(DType::u8, {shape[2], shape[3], channels});
  for (int64_t channel = 0; channel < channels; ++channel) {
    uint8_t* out = picture.mutable_data<uint8_t>() + (layout == ColorLayout::bgr ? 2 - channel : channel);
    for (int64_t i = 0; i < count; ++i) {
      const float value = values.data<float>()[channel * count + i];
      out[i * channels] = value > 0 ? static_cast<uint8_t>(std::nearbyint(std::min(value, 255.0F))) : 0;
    }
  }
  return picture;
}

}  // namespace transom
