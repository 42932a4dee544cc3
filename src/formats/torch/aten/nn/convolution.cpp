// Convolutions, and the layers that rearrange patches or channels.

#include "compose/windows.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

Value convolve(Call& c, bool transposed) {
  const Value weight = c.tensor("weight");
  const int64_t spatial = weight.rank() - 2;
  check(spatial >= 1, "the weight is {}", weight.type());
  const Ints strides = c.per_axis("stride", spatial);
  const Ints dilations = c.per_axis("dilation", spatial);
  const auto* named = c["padding"].as<std::string>();
  if (named != nullptr) check(*named == "valid" || *named == "same", "there is no padding \"{}\"", *named);
  Ints before = named != nullptr ? Ints(spatial, 0) : c.per_axis("padding", spatial);
  Ints after = before;
  const Ints extra = c.has("output_padding") ? c.per_axis("output_padding", spatial) : Ints(spatial, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    if (transposed) after[i] = (Dim(after[i]) - extra[i]).value();
    if (named == nullptr || *named == "valid") continue;
    const int64_t total = ((weight.dim(i + 2) - 1) * dilations[i]).value();
    before[i] = total / 2;
    after[i] = total - before[i];
  }
  const int64_t groups = c.integer("groups");
  const Op op = transposed ? Op(ConvTranspose{strides, dilations, before, after, groups})
                           : Op(Conv{strides, dilations, before, after, groups});
  const Value bias = c.optional_tensor("bias");
  return batched(c.b, c.self(), spatial, [&](Value x) {
    return c.b.build(op, bias ? Values{x, weight, bias} : Values{x, weight});
  });
}

Argument either_convolution(Call& c) { return convolve(c, c.flag("transposed")); }

/// The input is [time, batch, channels], and the weight [taps, channels, out channels].
Argument time_first_convolution(Call& c) {
  const Ints pad{c.integer("pad")};
  const Values operands{c.b.transpose(c.self(), {1, 2, 0}), c.b.transpose(c.tensor("weight"), {2, 1, 0}),
                        c.tensor("bias")};
  return c.b.transpose(c.b.build(Conv{{1}, {1}, pad, pad}, operands), {2, 0, 1});
}

compose::Patch patch_of(Call& c) {
  const Ints padding = c.per_axis("padding", 2);
  return {c.per_axis("kernel_size", 2), c.per_axis("stride", 2), c.per_axis("dilation", 2), padding, padding};
}

Argument unfold(Call& c) {
  return batched(c.b, c.self(), 2, [&](Value x) { return compose::image_to_columns(c.b, x, patch_of(c)); });
}

Argument fold(Call& c) {
  return batched(c.b, c.self(), 1, [&](Value columns) {
    return compose::columns_to_image(c.b, columns, sizes_per_axis(c, "output_size", 2), patch_of(c));
  });
}

Argument channel_shuffle(Call& c) {
  const Value x = c.self();
  const Dim groups = c.size("groups");
  check(x.rank() > 2, "needs a batch, channels and a spatial axis, got {}", x.type());
  const Shape grouped{x.dim(0), groups, floor_div(x.dim(1), groups), x.shape().from(2).product()};
  return c.b.reshape(c.b.swap_axes(c.b.reshape(x, grouped), 1, 2), x.shape());
}

constexpr AtenOp kOps[] = {
    {"conv1d|conv2d|conv3d|_convolution_mode(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
     [](Call& c) -> Argument { return convolve(c, false); }},
    {"conv_transpose1d|conv_transpose2d|conv_transpose3d(input, weight, bias=None, stride=1, padding=0, "
     "output_padding=0, groups=1, dilation=1)",
     [](Call& c) -> Argument { return convolve(c, true); }},
    {"convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)",
     either_convolution},
    {"_convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups, ~benchmark, "
     "~deterministic, ~cudnn_enabled, ~allow_tf32=True)",
     either_convolution},
    {"conv_tbc(self, weight, bias, pad=0)", time_first_convolution},
    {"im2col(self, kernel_size, dilation, padding, stride)", unfold},
    {"col2im(self, output_size, kernel_size, dilation, padding, stride)", fold},
    {"channel_shuffle|native_channel_shuffle(self, groups)", channel_shuffle},
};

}  // namespace

Family convolution_ops() { return {"Convolution and patches", kOps}; }

}  // namespace transom::torch
