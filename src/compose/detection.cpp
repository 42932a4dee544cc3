#include "compose/detection.h"

#include <algorithm>
#include <limits>

namespace transom::compose {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();
/// More boxes than any model has, and still an int32.
constexpr double kNoLimit = 1 << 30;
/// No image is this many pixels across.
constexpr int64_t kMostSamples = 1 << 16;

void expect_regions(Builder& b, Value x, const Regions& regions) {
  check(x.rank() == 4 && regions.boxes.rank() == 2 && regions.boxes.dim(1) == 4 && regions.images.rank() == 1,
        "cannot pool boxes of {} from {}", regions.boxes.type(), x.type());
  check(regions.rows > 0 && regions.columns > 0, "a box is pooled to at least one cell");
  b.unify(regions.images.dim(0), regions.boxes.dim(0));
}

/// One coordinate of every box in pixels, as [count, 1, 1].
Value box_side(Builder& b, const Regions& regions, int64_t side) {
  const Value boxes = b.cast(regions.boxes, position_dtype(regions.boxes.dtype()));
  return b.unsqueeze(b.mul(b.slice(boxes, 1, side, 1), regions.scale), 2);
}

/// The greatest of some whole numbers as a size, which is at least 1.
Dim greatest_count(Builder& b, Value counts) {
  // The padding gives the reduction an element even where there is no box.
  const Value greatest = b.reduce(ReduceFn::max, b.pad_axis(b.flatten(counts), 0, 0, 1), {0});
  return b.to_sizes(b.cast(b.max(greatest, 1), DType::i64), {1, kMostSamples})[0];
}

/// Where the cells of every box are sampled along one axis. Boxes that need fewer samples than others skip the rest.
struct AxisSamples {
  Value at;      ///< [count, cells, samples]
  Value taken;   ///< [count, 1, samples]
  Value inside;  ///< like `at`
  Value count;   ///< of the samples taken in a cell
};

AxisSamples axis_samples(Builder& b, const Regions& regions, const RegionSampling& how, int64_t side, const Dim& size) {
  const int64_t cells = side == 0 ? regions.columns : regions.rows;
  const double shift = how.half_pixel ? 0.5 : 0;
  const Value start = b.sub(box_side(b, regions, side), shift);
  const Value length = b.sub(b.sub(box_side(b, regions, side + 2), shift), start);
  const Value width = b.div(how.half_pixel ? length : b.max(length, 1), cells);
  const DType dtype = width.dtype();
  const Value count = how.samples > 0 ? b.full(dtype, {1, 1, 1}, how.samples) : b.unary(UnaryFn::ceil, width);
  const Value sample = b.cast(b.iota(how.samples > 0 ? how.samples : greatest_count(b, count)), dtype);
  const Value divisor = b.max(count, 1);
  const Value corner = b.add(start, b.mul(b.unsqueeze(b.cast(b.iota(cells), dtype), 1), width));
  const Value at = b.add(corner, b.div(b.mul(b.add(sample, 0.5), width), divisor));
  return {b.min(b.max(at, 0), size - 1), b.less(sample, count),
          b.logical_and(b.less_equal(-1, at), b.less_equal(at, size)), divisor};
}

// Samples are laid out as [count, rows, samples in a row, columns, samples in a column].
Value down(Builder& b, Value x) { return b.insert_axes(x, {3, 4}); }
Value across(Builder& b, Value x) { return b.insert_axes(x, {1, 2}); }
Value in_both(Builder& b, Value rows, Value columns) { return b.logical_and(down(b, rows), across(b, columns)); }

/// Reduces [channels, samples...] to [count, channels, rows, columns].
Value reduce_cells(Builder& b, ReduceFn fn, Value samples) {
  return b.swap_axes(b.squeeze(b.reduce(fn, samples, {3, 5}), {3, 5}), 0, 1);
}

Value images_of(Builder& b, const Regions& regions) { return b.along_axis(b.cast(regions.images, DType::i64), 0, 5); }

}  // namespace

Survivors suppress_overlaps(Builder& b, const Suppression& task) {
  check(task.scores.rank() == 2 && task.boxes.rank() == 3 && task.boxes.dim(2) == 4, "{} are not boxes with scores {}",
        task.boxes.type(), task.scores.type());
  const Shape& shape = task.scores.shape();
  const Value order = b.build(ArgSort{1, true, shape[1]}, {task.scores});
  const auto sorted = [&](Value x) { return b.build(GatherAlong{1}, {x, order}); };
  const Value boxes = b.build(GatherAlong{1}, {task.boxes, b.expand(b.unsqueeze(order, 2), shape.followed_by({4}))});
  const Value eligible = task.eligible ? sorted(task.eligible) : b.full(DType::boolean, shape, 1);

  const std::optional<double> most_overlap = scalar_of(task.most_overlap);
  const std::optional<double> most_kept = task.most_kept ? scalar_of(task.most_kept) : kNoLimit;
  if (most_overlap && most_kept && !task.classes) {
    const NonMaxSuppression op{*most_overlap, static_cast<int64_t>(std::clamp(*most_kept, 0.0, kNoLimit))};
    return {order, b.build(op, {boxes, eligible})};
  }
  const Value classes = task.classes ? sorted(task.classes) : Value();
  return {order, SuppressionLoop{boxes, eligible, task.most_overlap, task.most_kept, classes}.build(b)};
}

Value roi_align(Builder& b, Value x, const Regions& regions, const RegionSampling& how) {
  expect_regions(b, x, regions);
  const AxisSamples rows = axis_samples(b, regions, how, 1, x.dim(2));
  const AxisSamples columns = axis_samples(b, regions, how, 0, x.dim(3));
  const Points points{images_of(b, regions), {down(b, rows.at), across(b, columns.at)}};
  const Value samples =
      sample_at(b, x, points, Filter::linear, Outside::border, how.takes_max ? BinaryFn::max : BinaryFn::add);
  const Value inside = in_both(b, rows.inside, columns.inside);
  const Value taken = in_both(b, rows.taken, columns.taken);
  if (how.takes_max) {
    const Value best = reduce_cells(b, ReduceFn::max, b.select(taken, b.select(inside, samples, 0), kLowest));
    return b.select(b.equal(best, kLowest), 0, best);
  }
  const Value count = b.cast(b.unsqueeze(b.mul(rows.count, columns.count), 3), x.dtype());
  return b.div(reduce_cells(b, ReduceFn::sum, b.select(b.logical_and(inside, taken), samples, 0)), count);
}

Value roi_max_pool(Builder& b, Value x, const Regions& regions) {
  expect_regions(b, x, regions);
  const auto whole_side = [&](int64_t side) {
    const Value at = box_side(b, regions, side);
    return b.mul(b.unary(UnaryFn::sign, at), b.floor(b.add(b.abs(at), 0.5)));
  };
  // The pixels of each cell, with the last one repeated, and whether it has any.
  const auto pixels_of = [&](int64_t side, int64_t cells, const Dim& size) {
    const Value start = whole_side(side);
    const Value width = b.div(b.max(b.add(b.sub(whole_side(side + 2), start), 1), 1), cells);
    const Value cell = b.unsqueeze(b.cast(b.iota(cells), width.dtype()), 1);
    const auto bound = [&](Value offset) { return b.min(b.max(b.add(start, offset), 0), size); };
    const Value first = bound(b.floor(b.mul(cell, width)));
    const Value end = bound(b.unary(UnaryFn::ceil, b.mul(b.add(cell, 1), width)));
    const Value offsets = b.cast(b.iota(greatest_count(b, b.sub(end, first))), width.dtype());
    return std::pair(b.min(b.add(first, offsets), b.sub(end, 1)), b.less(first, end));
  };
  const auto [rows, has_rows] = pixels_of(1, regions.rows, x.dim(2));
  const auto [columns, has_columns] = pixels_of(0, regions.columns, x.dim(3));
  const Value pixels =
      sample_at(b, x, {images_of(b, regions), {down(b, rows), across(b, columns)}}, Filter::nearest, Outside::border);
  return reduce_cells(b, ReduceFn::max, b.select(in_both(b, has_rows, has_columns), pixels, 0));
}

Value deformable_conv(Builder& b, Value x, Value weight, Value bias, Deformation how) {
  check(x.rank() > 2 && weight.rank() == x.rank() && how.groups > 0 && how.offset_groups > 0,
        "cannot convolve {} with {}", x.type(), weight.type());
  Patch& patch = how.patch;
  patch.kernel = weight.shape().from(2).values();
  const Shape positions = patch.positions(b, x.shape().from(2));
  const int64_t spatial = positions.rank();
  const Dim taps = element_count(patch.kernel);
  const Dim places = positions.product();

  // Each offset group is sampled as an image of its own, at [images, taps, positions...].
  const Dim images = x.dim(0) * how.offset_groups;
  const DType dtype = position_dtype(x.dtype());
  const Value offsets = b.reshape(b.cast(how.offsets, dtype), Shape{images, taps, spatial}.followed_by(positions));
  Points points{b.along_axis(b.iota(images), 0, spatial + 2)};
  for (int64_t i = 0; i < spatial; ++i) {
    const Value tap = b.mod(b.floor_div(b.iota(taps), Shape::of(patch.kernel).from(i + 1).product()), patch.kernel[i]);
    const Value start = b.sub(b.mul(b.iota(positions[i]), patch.strides[i]), patch.pad_before[i]);
    const Value regular =
        b.add(b.along_axis(b.mul(tap, patch.dilations[i]), 1, spatial + 2), b.along_axis(start, i + 2, spatial + 2));
    points.coordinates.push_back(b.add(b.cast(regular, dtype), b.pick(offsets, 2, i)));
  }
  const Value grouped = b.reshape(x, x.shape().spliced(0, 2, {images, floor_div(x.dim(1), how.offset_groups)}));
  Value samples = sample_at(b, grouped, points, Filter::linear, Outside::zeros);
  if (how.mask) samples = b.mul(samples, b.reshape(how.mask, samples.shape().from(1)));

  const Dim depth = weight.dim(1) * taps;
  const Value columns = b.reshape(b.swap_axes(samples, 0, 1), {x.dim(0), how.groups, depth, places});
  const Value filters = b.reshape(weight, {how.groups, floor_div(weight.dim(0), how.groups), depth});
  const Value result = b.reshape(b.matmul(filters, columns), Shape{x.dim(0), weight.dim(0)}.followed_by(positions));
  return bias ? b.add(result, b.along_axis(bias, 1, result.rank())) : result;
}

}  // namespace transom::compose
