#pragma once

#include "tensor/tensor.h"

// Sliding-window kernels on [batch, channels, spatial...], with one to three spatial axes.
namespace transom::kernels {

struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pad_before;
};

/// `weight` is [out channels, channels / groups, kernel...].
void conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups, Tensor& out);
/// `weight` is [channels, out channels / groups, kernel...].
void conv_transpose(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups, Tensor& out);

void max_pool(const Tensor& x, const Window& window, Tensor& out);
/// Divides by the window's size if `count_padding`, otherwise by the number of its elements inside the image.
void average_pool(const Tensor& x, const Window& window, bool count_padding, Tensor& out);

}  // namespace transom::kernels
