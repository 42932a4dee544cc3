#include "ir/ops/sampling.h"

#include "ir/builder.h"
#include "ir/type_rule.h"

namespace transom {
namespace {

constexpr double kGridCubic = -0.75;

/// A pixel that a point reads on one axis. Without a weight it is the only one.
struct Tap {
  Value index;
  Value weight;
};

/// Folds coordinates back into an axis of `size`, as far as that is not done by clamping them.
Value mirrored(Builder& b, Value at, const Dim& size, Outside outside) {
  if (outside != Outside::reflect && outside != Outside::symmetric) return at;
  const double edge = outside == Outside::symmetric ? -0.5 : 0;
  const Dim span = outside == Outside::symmetric ? size : max(size - 1, 1);
  const Value distance = b.abs(b.sub(at, edge));
  const Value phase = b.sub(distance, b.mul(b.floor(b.div(distance, 2 * span)), 2 * span));
  return b.add(b.min(phase, b.sub(2 * span, phase)), edge);
}

/// Indices count from the frame of zeros around the image, if it has one.
std::vector<Tap> taps_of(Builder& b, Value at, const Dim& size, Filter filter, Outside outside) {
  const int frame = outside == Outside::zeros ? 1 : 0;
  const auto index = [&](Value whole) {
    // The first bounds make the cast defined, and the second ones hold even for NaN.
    const Value near = b.cast(b.min(b.max(whole, -1), size), DType::i64);
    return b.min(b.max(b.add(near, frame), 0), size - 1 + 2 * frame);
  };
  if (filter == Filter::nearest) return {{index(b.unary(UnaryFn::round, mirrored(b, at, size, outside)))}};
  const Value left = b.floor(at);
  const Value past = b.sub(at, left);
  const int radius = filter == Filter::cubic ? 2 : 1;
  std::vector<Tap> taps;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    const Value distance = offset > 0 ? b.sub(offset, past) : b.sub(past, offset);
    const Value linear = offset > 0 ? past : b.sub(1, past);
    taps.push_back({index(mirrored(b, b.add(left, offset), size, outside)),
                    filter == Filter::cubic ? cubic_weight(b, distance, kGridCubic) : linear});
  }
  return taps;
}

}  // namespace

template <>
std::span<const std::string_view> enum_names<Filter>() {
  static constexpr std::string_view kNames[] = {"nearest", "linear", "cubic"};
  return kNames;
}

template <>
std::span<const std::string_view> enum_names<Outside>() {
  static constexpr std::string_view kNames[] = {"zeros", "border", "reflect", "symmetric"};
  return kNames;
}

Value cubic_weight(Builder& b, Value distance, double a) {
  const Value d = b.min(distance, 2);
  const Value near = b.add(b.mul(b.mul(b.sub(b.mul(d, a + 2), a + 3), d), d), 1);
  const Value far = b.mul(b.sub(b.mul(b.add(b.mul(b.sub(d, 5), d), 8), d), 4), a);
  return b.select(b.less(d, 1), near, far);
}

Value sample_at(Builder& b, Value x, const Points& points, Filter filter, Outside outside, BinaryFn combine) {
  const int64_t spatial = std::ssize(points.coordinates);
  check(x.rank() == spatial + 2, "cannot sample {} with {} coordinates", x.type(), spatial);
  std::vector<std::vector<Tap>> taps;
  taps.reserve(spatial);
  for (int64_t i = 0; i < spatial; ++i)
    taps.push_back(taps_of(b, points.coordinates[i], x.dim(i + 2), filter, outside));
  if (outside == Outside::zeros) {
    const Shape frame = Shape{0, 0}.followed_by(Shape::filled(spatial, 1));
    x = b.pad(x, PadMode::constant, frame, frame);
  }
  const Value pixels = b.reshape(b.swap_axes(x, 0, 1), {x.dim(1), x.shape().without(1).product()});
  const auto blend = [&](const auto& self, int64_t axis, Value place) -> Value {
    if (axis == spatial) return b.gather(pixels, place, 1);
    Value total;
    for (const auto& [index, weight] : taps[axis]) {
      Value term = self(self, axis + 1, b.add(b.mul(place, x.dim(axis + 2)), index));
      if (weight) term = b.mul(term, b.cast(weight, x.dtype()));
      total = total ? b.binary(combine, total, term) : term;
    }
    return total;
  };
  return blend(blend, 0, points.image);
}

Types GridSample::types(TypeRule& rule) const {
  rule.expect_inputs(2, 2);
  TypeRule::expect_kind(rule.common_dtype(), DKind::floating, DKind::floating);
  const Type& x = rule.input(0);
  const Shape& grid = rule.input(1).shape;
  check(x.rank() >= 3 && x.rank() <= 6 && grid.rank() == x.rank(), "cannot sample {} on a grid of {}", x, grid);
  rule.unify(grid.back(), x.rank() - 2);
  return {{x.dtype, Shape{rule.unify(x.shape[0], grid[0]), x.shape[1]}.followed_by(grid.between(1, x.rank() - 1))}};
}

std::optional<Values> GridSample::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const int64_t last = x.rank() - 1;
  const Value grid = b.add(b.cast(in[1], position_dtype(x.dtype())), 1);
  Points points{b.along_axis(b.iota(x.dim(0)), 0, last)};
  for (int64_t axis = 2; axis <= last; ++axis) {
    const Value at = b.pick(grid, last, last - axis);
    points.coordinates.push_back(
        b.mul(align_corners ? b.mul(at, x.dim(axis) - 1) : b.sub(b.mul(at, x.dim(axis)), 1), 0.5));
  }
  return Values{b.swap_axes(sample_at(b, x, points, filter, outside), 0, 1)};
}

Types ResizeLinear::types(TypeRule& rule) const {
  const Type& x = rule.only_input();
  TypeRule::expect_kind(x.dtype, DKind::floating, DKind::floating);
  check(x.rank() == 4 && sizes.rank() == 2, "needs rank 4 and two sizes");
  for (const Dim& size : sizes) rule.require(less(0, size), "a resized image has pixels");
  return {{x.dtype, x.shape.first(2).followed_by(sizes)}};
}

std::optional<Values> ResizeLinear::decompose(Builder& b, const Values& in) const {
  Value x = in[0];
  for (const int64_t axis : {2, 3}) {
    const Dim from = x.dim(axis);
    const Dim& to = sizes[axis - 2];
    if (from == to) continue;
    const Value pixel = b.cast(b.iota(to), position_dtype(x.dtype()));
    const Value at = align_corners ? b.div(b.mul(pixel, from - 1), max(to - 1, 1))
                                   : b.sub(b.div(b.mul(b.add(pixel, 0.5), from), to), 0.5);
    Values terms;
    for (const auto& [index, weight] : taps_of(b, at, from, Filter::linear, Outside::border))
      terms.push_back(b.mul(b.gather(x, index, axis), b.along_axis(b.cast(weight, x.dtype()), axis, x.rank())));
    x = b.add(terms[0], terms[1]);
  }
  return Values{x};
}

}  // namespace transom
