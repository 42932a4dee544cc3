// Inputs and outputs that are images: their shape, and the arithmetic between pixels and what a model takes.
#pragma once

#include "ir/builder.h"
#include "transom/options.h"

namespace transom {

DType pixel_dtype(ColorLayout layout);

/// A file's images are [1, channels, height, width], and a model may leave out the leading axes of 1.
Shape image_shape(const Shape& shape);
Value with_image_axes(Builder& b, Value x);
void expect_image(const Shape& shape, ColorLayout layout, std::string_view role, const std::string& name);

Value from_pixels(Builder& b, Value x, const ImageSpec& image);
/// The inverse, unless a scale is zero.
Value to_pixels(Builder& b, Value x, const ImageSpec& image);

}  // namespace transom
