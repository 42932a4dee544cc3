// The ops of torchvision.

#include <cmath>

#include "compose/detection.h"
#include "compose/training.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

Argument nms(Call& c) {
  Builder& b = c.b;
  const Value boxes = c.self();
  Value limit = c.operand("iou_threshold", boxes.dtype());
  // torchvision compares a float32 overlap with a float64 limit, which is as if that were rounded down.
  if (const auto* exact = c["iou_threshold"].as<double>();
      exact != nullptr && boxes.dtype() == DType::f32 && scalar_of(limit) > *exact)
    limit = b.scalar(DType::f32, std::nextafter(static_cast<float>(*exact), -1.0F));
  const auto [order, kept] =
      compose::suppress_overlaps(b, {b.unsqueeze(boxes, 0), b.unsqueeze(c.tensor("scores"), 0), limit});
  return b.gather(b.flatten(order), b.squeeze(b.nonzero(b.flatten(kept)), {1}), 0);
}

/// Each row of `rois` is the index of an image and then a box.
compose::Regions regions_of(Call& c) {
  // torchvision gives regions no gradient.
  const Value rois = compose::detach(c.b, c.tensor("rois"));
  check(rois.rank() == 2 && rois.dim(1) == 5, "regions are [count, 5], not {}", rois.type());
  return {c.b.pick(rois, 1, 0), c.b.slice(rois, 1, 1, 4), c.number("spatial_scale"), c.integer("pooled_height"),
          c.integer("pooled_width")};
}

Argument roi_align(Call& c) {
  return compose::roi_align(c.b, c.self(), regions_of(c), {c.integer("sampling_ratio"), c.flag("aligned")});
}

Argument roi_pool(Call& c) {
  return Values{compose::roi_max_pool(c.b, c.self(), regions_of(c)), saved_for_backward(c.b, DType::i32)};
}

Argument deformable_conv(Call& c) {
  const auto pair = [&](std::string_view height, std::string_view width) {
    return Ints{c.integer(height), c.integer(width)};
  };
  const Ints padding = pair("pad_h", "pad_w");
  const compose::Deformation how{c.tensor("offset"),
                                 c.flag("use_mask") ? c.tensor("mask") : Value(),
                                 {{}, pair("stride_h", "stride_w"), pair("dilation_h", "dilation_w"), padding, padding},
                                 c.integer("groups"),
                                 c.integer("offset_groups")};
  return compose::deformable_conv(c.b, c.self(), c.tensor("weight"), c.tensor("bias"), how);
}

constexpr AtenOp kOps[] = {
    {"torchvision.nms(dets, scores, iou_threshold)", nms},
    {"torchvision.roi_align(input, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned)",
     roi_align},
    {"torchvision.roi_pool(input, rois, spatial_scale, pooled_height, pooled_width)", roi_pool},
    {"torchvision.deform_conv2d(input, weight, offset, ~mask, bias, stride_h, stride_w, pad_h, pad_w, dilation_h, "
     "dilation_w, groups, offset_groups, use_mask)",
     deformable_conv},
};

}  // namespace

Family vision_ops() { return {"torchvision", kOps}; }

}  // namespace transom::torch
