#include "formats/coreml/common/images.h"

#include <cmath>

#include "compose/detection.h"
#include "compose/resample.h"

namespace transom::coreml {
namespace {

using compose::Alignment;

/// Where each of `count` samples lies, past the first pixel of a span whose last pixel is `extent` further on.
Value sample_offsets(Builder& b, Sampling sampling, Value extent, const Dim& count) {
  const Value pixel = b.cast(b.iota(count), extent.dtype());
  const Value across = b.div(b.mul(pixel, extent), max(count - 1, 1));
  const auto scaled = [&](Value position, Value length) { return b.div(b.mul(position, length), count); };
  switch (sampling) {
    case Sampling::strict_corners: return across;
    case Sampling::corners: return b.add(across, b.mul(b.mul(extent, 0.5), indicator(equal(count, 1))));
    case Sampling::edges: return b.min(scaled(pixel, b.add(extent, 1)), extent);
    case Sampling::offset_corners: return b.min(scaled(b.add(pixel, 0.5), b.max(extent, 1)), extent);
    case Sampling::centres: break;
  }
  return b.min(b.max(b.sub(scaled(b.add(pixel, 0.5), b.add(extent, 1)), 0.5), 0), extent);
}

std::vector<compose::ResizedAxis> last_axes(Value x, const Shape& sizes) {
  check(sizes.rank() <= x.rank(), "cannot resize {} to {}", x.type(), sizes);
  std::vector<compose::ResizedAxis> axes;
  for (const Dim& size : sizes) axes.push_back({x.rank() - sizes.rank() + std::ssize(axes), size});
  return axes;
}

Dim scaled_size(Builder& b, const Dim& size, double factor) {
  // Such factors multiply without rounding, and so keep the size symbolic.
  constexpr int64_t kFinestStep = 64;
  check(factor > 0 && factor < 1e6, "cannot scale an image by {}", factor);
  const double steps = factor * kFinestStep;
  if (steps == std::floor(steps)) return floor_div(size * static_cast<int64_t>(steps), kFinestStep);
  if (size.is_constant()) return static_cast<int64_t>(static_cast<double>(size.value()) * factor);
  return b.to_sizes(b.cast(b.mul(b.scalar(DType::f32, size), factor), DType::i64), {1, Range::kUnbounded})[0];
}

/// The positions of the samples of each box along the height (0) or width (1), as [count, samples].
Value box_positions(Builder& b, Value boxes, int64_t axis, const Dim& size, const Cropping& how) {
  const bool height_first =
      how.layout == BoxLayout::corners_height_first || how.layout == BoxLayout::centre_height_first;
  const int64_t column = height_first ? axis : 1 - axis;
  const auto in_pixels = [&](int64_t index) {
    const Value coordinate = b.mul(b.slice(boxes, 1, index, 1), how.scale);
    return how.normalized ? b.mul(coordinate, size - 1) : coordinate;
  };
  const Value first = in_pixels(column);
  const Value second = in_pixels(column + 2);
  const bool centred = how.layout >= BoxLayout::centre_height_first;
  return b.add(centred ? b.sub(first, b.mul(second, 0.5)) : first,
               sample_offsets(b, how.sampling, centred ? second : b.sub(second, first), how.sizes.at(axis)));
}

}  // namespace

Value resized_linearly(Builder& b, Value x, const Shape& sizes, Sampling sampling) {
  const std::vector<compose::ResizedAxis> axes = last_axes(x, sizes);
  if (sampling == Sampling::strict_corners) return compose::resize(b, x, axes, {.alignment = Alignment::corners});
  if (sampling == Sampling::centres) return compose::resize(b, x, axes, {.alignment = Alignment::centres});
  for (const compose::ResizedAxis& to : axes) {
    const Value extent = b.scalar(DType::f32, x.dim(to.axis) - 1);
    x = compose::resample_axis(b, x, to.axis, sample_offsets(b, sampling, extent, to.size), {});
  }
  return x;
}

Value resized_to_nearest(Builder& b, Value x, const Shape& sizes, Sampling sampling) {
  const Alignment alignment = sampling == Sampling::edges ? Alignment::edges : Alignment::centres_unshifted;
  return compose::resize(b, x, last_axes(x, sizes), {compose::ResizeKernel::nearest, alignment});
}

Shape scaled_sizes(Builder& b, Value x, double height_factor, double width_factor) {
  check(x.rank() >= 2, "{} is not an image", x.type());
  return {scaled_size(b, x.dim(-2), height_factor), scaled_size(b, x.dim(-1), width_factor)};
}

Value cropped(Builder& b, Value x, Value boxes, Value images, const Cropping& how) {
  check(x.rank() == 4 && boxes.rank() == 2 && boxes.dim(1) == 4, "cannot cut boxes of {} from {}", boxes.type(),
        x.type());
  Points points{b.along_axis(b.cast(images, DType::i64), 0, 3)};
  Value inside;
  for (const int64_t axis : {0, 1}) {
    const Dim& size = x.dim(axis + 2);
    const Value at = b.unsqueeze(box_positions(b, b.cast(boxes, DType::f32), axis, size, how), 2 - axis);
    const Value here = b.logical_and(b.less_equal(0, at), b.less_equal(at, size - 1));
    inside = inside ? b.logical_and(inside, here) : here;
    points.coordinates.push_back(at);
  }
  return b.swap_axes(b.select(inside, sample_at(b, x, points, Filter::linear, Outside::border), how.outside), 0, 1);
}

Value cropped_regions(Builder& b, Value x, Value regions, const Cropping& how) {
  check(regions.rank() == 5 && x.rank() == 4, "cannot cut regions of {} from {}", regions.type(), x.type());
  const Dim count = regions.dim(0);
  const Value rows = b.reshape(regions, {count, regions.dim(2)});
  if (rows.dim(1) == 5) return b.unsqueeze(cropped(b, x, b.slice(rows, 1, 1, 4), b.pick(rows, 1, 0), how), 1);
  const Value pair = b.iota(count * x.dim(0));
  const Value crops = cropped(b, x, b.gather(rows, b.floor_div(pair, x.dim(0)), 0), b.mod(pair, x.dim(0)), how);
  return b.reshape(crops, crops.shape().spliced(0, 1, {count, x.dim(0)}));
}

Values selected_boxes(Builder& b, Value boxes, Value scores, const BoxSelection& how) {
  check(boxes.rank() == 3 && scores.rank() == 3, "{} are not boxes with scores {}", boxes.type(), scores.type());
  const Value centre = b.slice(boxes, 2, 0, 2);
  const Value half = b.mul(b.slice(boxes, 2, 2, 2), 0.5);
  const Value best = b.squeeze(b.reduce(ReduceFn::max, scores, {2}), {2});
  compose::Suppression task{.boxes = b.concat({b.sub(centre, half), b.add(centre, half)}, 2),
                            .scores = best,
                            .most_overlap = b.reshape(how.most_overlap, {}),
                            .most_kept = b.scalar(DType::i64, how.most_boxes)};
  // The best box is always chosen, even if its score is too low.
  if (how.least_score) task.eligible = b.less_equal(b.min(how.least_score, b.reduce(ReduceFn::max, best, {1})), best);
  if (how.per_class) task.classes = b.squeeze(b.build(ArgExtreme{2, true}, {scores}), {2});
  const auto [order, kept] = compose::suppress_overlaps(b, task);

  const Value marks = b.cast(kept, DType::i32);
  const Value count = b.reduce(ReduceFn::sum, marks, {1});
  const Value kept_first = b.build(GatherAlong{1}, {order, b.build(ArgSort{1, true, marks.dim(1)}, {marks})});
  const Value places = b.pad_axis(kept_first, 1, 0, how.most_boxes - marks.dim(1));
  const Value filled = b.less(b.cast(b.iota(how.most_boxes), DType::i32), count);
  const auto chosen = [&](Value rows) {
    const Value spread = b.expand(b.unsqueeze(places, 2), rows.shape().with(1, how.most_boxes));
    return b.select(b.unsqueeze(filled, 2), b.build(GatherAlong{1}, {rows, spread}), 0);
  };
  return {chosen(boxes), chosen(scores), b.cast(b.select(filled, places, -1), DType::i32), b.squeeze(count, {1})};
}

}  // namespace transom::coreml
