#include "formats/coreml/common/images.h"

#include "compose/channels.h"
#include "compose/resample.h"
#include "formats/coreml/common/activations.h"
#include "formats/coreml/common/arrays.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

using compose::BlockOrder;

Sampling sampling_of(MilCall& c) {
  return static_cast<Sampling>(c.choice(
      "sampling_mode", {"STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "DEFAULT", "OFFSET_CORNERS", "UNALIGN_CORNERS"}, 2));
}

Shape upsampled_sizes(MilCall& c) {
  // A fixed size in the file settles how the product was rounded.
  Shape sizes = scaled_sizes(c.b, c.x(), c.number("scale_factor_height", 1), c.number("scale_factor_width", 1));
  const Ints& declared = c.declared().shape;
  for (size_t i = 0; i < 2 && declared.size() >= 2; ++i) {
    const int64_t size = declared[declared.size() - 2 + i];
    if (sizes[i].is_constant() && size - 1 == sizes[i].value()) sizes[i] = size;
  }
  return sizes;
}

Value upsample_bilinear(MilCall& c) {
  const bool corners = c.flag("align_corners", true);
  const bool centres = c.flag("half_pixel_centers", !corners);
  check(!corners || !centres, "align_corners and half_pixel_centers exclude each other");
  return resized_linearly(c.b, c.x(), upsampled_sizes(c),
                          corners   ? Sampling::strict_corners
                          : centres ? Sampling::centres
                                    : Sampling::edges);
}

Shape target_sizes(MilCall& c) { return {c.integer("target_size_height", 1), c.integer("target_size_width", 1)}; }

Value resize(MilCall& c) {
  const Shape shape = c.sizes("shape", kAnySize);
  const int64_t count = c.integer("resized_dims");
  check(count >= 0 && count <= std::min(shape.rank(), c.x().rank()), "cannot resize {} axes of {}", count,
        c.x().type());
  Shape sizes = shape.from(shape.rank() - count);
  for (int64_t i = 0; i < count; ++i) sizes[i] = sizes[i] + c.x().dim(i - count) * indicator(equal(sizes[i], 0));
  const Sampling sampling = sampling_of(c);
  if (c.choice("interpolation_mode", {"LINEAR", "NEAREST_NEIGHBOR"}) == 0)
    return resized_linearly(c.b, c.x(), sizes, sampling);
  // Even the default mode takes the neighbour nearest to a pixel's centre.
  check(sampling == Sampling::edges || sampling == Sampling::centres,
        "this sampling_mode is not supported for nearest neighbours");
  return resized_to_nearest(c.b, c.x(), sizes, Sampling::centres);
}

Value crop_resize(MilCall& c) {
  const size_t layout = c.choice("box_coordinate_mode", {"CORNERS_HEIGHT_FIRST", "CORNERS_WIDTH_FIRST",
                                                         "CENTER_SIZE_HEIGHT_FIRST", "CENTER_SIZE_WIDTH_FIRST"});
  const Cropping how{{c.integer("target_height", 1), c.integer("target_width", 1)},
                     sampling_of(c),
                     static_cast<BoxLayout>(layout),
                     c.flag("normalized_coordinates"),
                     c.number("spatial_scale", 1),
                     c.number("pad_value", 0)};
  // What a device gives for this mode does not follow from its definition.
  check(how.sampling != Sampling::centres, "sampling_mode \"UNALIGN_CORNERS\" is not supported");
  if (c.has("roi")) return cropped_regions(c.b, c.wide(), c.value("roi"), how);
  const Value boxes = c.value("boxes");
  return cropped(c.b, c.wide(), boxes, c.has("box_indices") ? c.value("box_indices") : c.b.iota(boxes.dim(0)), how);
}

/// Reads x at `grid`, which is [batch, rows, columns, 2].
Value sample(MilCall& c, Value grid) {
  const Filter filter = c.choice("sampling_mode", {"bilinear", "nearest"}) == 0 ? Filter::linear : Filter::nearest;
  const auto outside =
      static_cast<Outside>(c.choice("padding_mode", {"constant", "border", "reflection", "symmetric"}));
  const size_t units =
      c.choice("coordinates_mode", {"normalized_minus_one_to_one", "normalized_zero_to_one", "unnormalized"});
  const GridSample op{filter, outside, c.flag("align_corners")};
  const double given_filler = c.number("padding_value", 0);
  const double filler = outside == Outside::zeros ? given_filler : 0;
  const Value x = affine(c.b, c.wide(), 1, -filler);
  if (units < 2) return affine(c.b, c.b.build(op, {x, units == 0 ? grid : affine(c.b, grid, 2, -1)}), 1, filler);
  check(grid.rank() == 4, "the coordinates {} are not a grid", grid.type());
  const Points points{c.b.along_axis(c.b.iota(x.dim(0)), 0, 3), {c.b.pick(grid, 3, 1), c.b.pick(grid, 3, 0)}};
  return affine(c.b, c.b.swap_axes(sample_at(c.b, x, points, filter, outside), 0, 1), 1, filler);
}

Value affine_warp(MilCall& c) {
  const Value rows = c.b.expand(c.b.cast(c.value("transform_matrix"), DType::f32), {c.x().dim(0), 6});
  return sample(c,
                compose::affine_grid(c.b, c.b.reshape(rows, {rows.dim(0), 2, 3}),
                                     {c.integer("output_height"), c.integer("output_width")}, c.flag("align_corners")));
}

Value crop(MilCall& c) {
  Ints amounts = c.integers("crop_height");
  std::ranges::copy(c.integers("crop_width"), std::back_inserter(amounts));
  return trimmed(c.b, c.x(), amounts);
}

Ints block_shape(MilCall& c) {
  const Ints block = c.integers("block_shape");
  check(block.size() == 2 && c.x().rank() == 4, "the blocks [{}] do not fit {}", join(block), c.x().type());
  return block;
}

// With the batch and the channels swapped, these two are the rearrangements of depth.
Value space_to_batch(MilCall& c) {
  const Ints block = block_shape(c);
  const Value x = c.b.swap_axes(padded(c.b, c.x(), PadMode::constant, Shape::of(c.integers("paddings")), 0), 0, 1);
  return c.b.swap_axes(compose::space_to_depth(c.b, x, block[0], block[1], BlockOrder::channels_last), 0, 1);
}

Value batch_to_space(MilCall& c) {
  const Ints block = block_shape(c);
  const Value x =
      compose::depth_to_space(c.b, c.b.swap_axes(c.x(), 0, 1), block[0], block[1], BlockOrder::channels_last);
  return trimmed(c.b, c.b.swap_axes(x, 0, 1), c.integers("crops"));
}

Value rearranged(MilCall& c, decltype(compose::depth_to_space) rearrange, std::string_view parameter,
                 BlockOrder order) {
  return rearrange(c.b, c.x(), c.integer(parameter), c.integer(parameter), order);
}

/// From iOS 17, the boxes lie along the last axis, and their number is not a result.
Values non_maximum_suppression(MilCall& c) {
  const bool boxes_last = c.version() >= kIos17;
  const auto turned = [&](Value x) { return boxes_last ? c.b.swap_axes(x, 1, 2) : x; };
  const BoxSelection how{c.b.scalar(DType::f32, c.number("iou_threshold")), c.wide("score_threshold"),
                         c.integer("max_boxes"), c.flag("per_class_suppression")};
  const auto operand = [&](std::string_view name) { return turned(c.b.cast(c.value(name), DType::f32)); };
  const Values results = selected_boxes(c.b, operand("boxes"), operand("scores"), how);
  return boxes_last ? Values{turned(results[0]), turned(results[1]), results[2]} : results;
}

constexpr OpReader kReaders[] = {
    {"upsample_bilinear", upsample_bilinear},
    {"upsample_nearest_neighbor",
     [](MilCall& c) { return resized_to_nearest(c.b, c.x(), upsampled_sizes(c), Sampling::edges); }},
    {"resize_bilinear", [](MilCall& c) { return resized_linearly(c.b, c.x(), target_sizes(c), sampling_of(c)); }},
    {"resize_nearest_neighbor",
     [](MilCall& c) { return resized_to_nearest(c.b, c.x(), target_sizes(c), Sampling::centres); }},
    {"resize", resize},
    {"crop", crop},
    {"crop_resize", crop_resize},
    {"resample", [](MilCall& c) { return sample(c, c.b.cast(c.value("coordinates"), DType::f32)); }},
    {"affine", affine_warp},
    {"depth_to_space",
     [](MilCall& c) { return rearranged(c, compose::depth_to_space, "block_size", BlockOrder::channels_last); }},
    {"space_to_depth",
     [](MilCall& c) { return rearranged(c, compose::space_to_depth, "block_size", BlockOrder::channels_last); }},
    {"pixel_shuffle",
     [](MilCall& c) { return rearranged(c, compose::depth_to_space, "upscale_factor", BlockOrder::channels_first); }},
    {"pixel_unshuffle",
     [](MilCall& c) { return rearranged(c, compose::space_to_depth, "downscale_factor", BlockOrder::channels_first); }},
    {"space_to_batch", space_to_batch},
    {"batch_to_space", batch_to_space},
    {"non_maximum_suppression", non_maximum_suppression},
};

}  // namespace

OpFamily image_ops() { return kReaders; }

}  // namespace transom::coreml::mil
