#include "driver/image_ports.h"

#include <algorithm>

#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/images.h"

namespace transom {
namespace {

Value per_channel(Builder& b, const std::vector<double>& numbers, std::string_view what, ColorLayout layout,
                  DType dtype) {
  const int64_t count = std::ssize(numbers);
  check(count == 1 || count == channel_count(layout), "an image with {} channels has {} {}", channel_count(layout),
        count, what);
  return b.constant(tensor_of(dtype, count == 1 ? Ints() : Ints{1, count, 1, 1}, numbers));
}

Value bias_of(Builder& b, const ImageSpec& image, DType dtype) {
  return per_channel(b, image.bias, "biases", image.layout, dtype);
}

std::vector<double> scales_of(const ImageSpec& image) {
  std::vector<double> scales = image.channel_scales.empty() ? std::vector<double>{1} : image.channel_scales;
  for (double& scale : scales) scale *= image.scale;
  return scales;
}

}  // namespace

DType pixel_dtype(ColorLayout layout) { return layout == ColorLayout::grayscale_fp16 ? DType::f16 : DType::f32; }

Shape image_shape(const Shape& shape) {
  if (shape.rank() == 2) return Shape{1, 1}.followed_by(shape);
  return shape.rank() == 3 ? Shape{1}.followed_by(shape) : shape;
}

Value with_image_axes(Builder& b, Value x) { return b.reshape(x, image_shape(x.shape())); }

void expect_image(const Shape& shape, ColorLayout layout, std::string_view role, const std::string& name) {
  const Shape whole = image_shape(shape);
  check(whole.rank() == 4 && whole[0] == 1 && whole[1] == channel_count(layout),
        "the {} \"{}\" is {}, but an image must have rank 4, and in that color layout is [1, {}, height, width]; a "
        "model may leave out the leading axes of 1",
        role, name, shape, channel_count(layout));
}

Value from_pixels(Builder& b, Value x, const ImageSpec& image) {
  const std::vector<double> scales = scales_of(image);
  if (scales != std::vector<double>{1}) x = b.mul(x, per_channel(b, scales, "scales", image.layout, x.dtype()));
  const bool has_bias = std::ranges::any_of(image.bias, [](double bias) { return bias != 0; });
  return has_bias ? b.add(x, bias_of(b, image, x.dtype())) : x;
}

Value to_pixels(Builder& b, Value x, const ImageSpec& image) {
  const std::vector<double> scales = scales_of(image);
  if (std::ranges::count(scales, 0) > 0) return x;
  x = b.cast(x, DType::f32);
  if (!image.bias.empty()) x = b.sub(x, bias_of(b, image, x.dtype()));
  return b.div(x, per_channel(b, scales, "scales", image.layout, x.dtype()));
}

}  // namespace transom
