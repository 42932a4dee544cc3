#include "compose/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace transom::compose {
namespace {

constexpr int kLanczosRadius = 3;
constexpr double kLeastScale = 1e-9;

int radius_of(ResizeKernel kernel) {
  return kernel == ResizeKernel::lanczos ? kLanczosRadius : kernel == ResizeKernel::cubic ? 2 : 1;
}

Value weight_at(Builder& b, Value distance, const Resampling& how) {
  if (how.kernel == ResizeKernel::linear) return b.max(b.sub(1, distance), 0);
  if (how.kernel == ResizeKernel::cubic) return cubic_weight(b, distance, how.cubic_coefficient);
  const auto sinc = [&](Value x) {
    const Value angle = b.mul(b.max(x, 1e-10), std::numbers::pi);
    return b.div(b.sin(angle), angle);
  };
  return b.select(b.less(distance, kLanczosRadius), b.mul(sinc(distance), sinc(b.div(distance, kLanczosRadius))), 0);
}

Value rounded(Builder& b, Value x, Rounding rounding) {
  switch (rounding) {
    case Rounding::down: return b.floor(x);
    case Rounding::up: return b.unary(UnaryFn::ceil, x);
    case Rounding::half_down: return b.unary(UnaryFn::ceil, b.sub(x, 0.5));
    case Rounding::half_up: break;
  }
  return b.floor(b.add(x, 0.5));
}

/// Output pixels as input pixels. Multiplying before dividing keeps a whole or half position exact.
Value in_input_pixels(Builder& b, Value pixels, const Dim& from, const ResizedAxis& to) {
  if (to.step) return b.mul(pixels, b.cast(to.step, pixels.dtype()));
  return to.scale ? b.div(pixels, *to.scale) : b.div(b.mul(pixels, from), to.size);
}

Value source_positions(Builder& b, const Dim& from, const ResizedAxis& to, Alignment alignment, DType dtype) {
  const Value pixel = b.cast(b.iota(to.size), dtype);
  const Value centre = in_input_pixels(b, b.add(pixel, 0.5), from, to);
  const Value across = b.div(b.mul(pixel, from - 1), max(to.size - 1, 1));
  const Dim several = min(to.size - 1, 1);
  switch (alignment) {
    case Alignment::centres: return b.sub(centre, 0.5);
    case Alignment::centres_or_first: return b.mul(b.sub(centre, 0.5), several);
    case Alignment::centres_symmetric: {
      const Value unused = b.sub(from, in_input_pixels(b, b.scalar(dtype, to.size), from, to));
      return b.add(b.sub(centre, 0.5), b.mul(unused, 0.5));
    }
    case Alignment::centres_unshifted: return centre;
    case Alignment::edges: return in_input_pixels(b, pixel, from, to);
    case Alignment::corners: return across;
    case Alignment::region: break;
  }
  // A single pixel lies in the middle of the region.
  const Value start = b.cast(to.start, dtype);
  const Value along = b.add(across, b.mul(b.scalar(dtype, (from - 1) * (1 - several)), 0.5));
  return b.add(b.mul(start, from - 1), b.mul(along, b.sub(b.cast(to.end, dtype), start)));
}

Value gather_clamped(Builder& b, Value x, int64_t axis, Value whole) {
  return b.gather(x, b.min(b.max(b.cast(whole, DType::i64), 0), x.dim(axis) - 1), axis);
}

Value lies_inside(Builder& b, Value at, const Dim& size) {
  return b.logical_and(b.less_equal(0, at), b.less_equal(at, size - 1));
}

/// Weighs `reach` pixels on each side of every position. `stretch`, if given, widens the kernel.
Value filtered(Builder& b, Value x, int64_t axis, Value positions, const Resampling& how, const Dim& reach,
               Value stretch) {
  check(is_float(x.dtype()),
        "cannot interpolate {}, since each library rounds integers in its own way; cast to floats first", x.type());
  const Value left = b.cast(b.floor(positions), DType::i64);
  const Value taps = b.add(left, b.unsqueeze(b.arange(1 - reach, reach + 1, 1), 1));
  const Value distances = b.abs(b.sub(b.cast(taps, positions.dtype()), positions));
  Value weights = weight_at(b, stretch ? b.div(distances, stretch) : distances, how);
  if (how.exclude_outside) weights = b.select(lies_inside(b, taps, x.dim(axis)), weights, 0);
  if (how.exclude_outside || stretch || how.kernel == ResizeKernel::lanczos) {
    const Value total = b.reduce(ReduceFn::sum, weights, {0});
    weights = b.div(weights, b.select(b.equal(total, 0), 1, total));
  }
  const Shape aligned = weights.shape().followed_by(Shape::filled(x.rank() - axis - 1, 1));
  const Value terms = b.mul(gather_clamped(b, x, axis, taps), b.reshape(b.cast(weights, x.dtype()), aligned));
  return b.squeeze(b.reduce(ReduceFn::sum, terms, {axis}), {axis});
}

Value antialiased(Builder& b, Value x, const ResizedAxis& to, Value positions, const Resampling& how) {
  const Dim from = x.dim(to.axis);
  const int radius = radius_of(how.kernel);
  // A given step may be the one between corner pixels, which is the longest.
  Dim reach = ceil_div(from * radius, to.step ? max(to.size - 1, 1) : to.size);
  if (to.scale) {
    check(*to.scale >= kLeastScale, "cannot resize by {}", *to.scale);
    reach = static_cast<int64_t>(std::ceil(radius / *to.scale));
  }
  const Value stretch = b.max(in_input_pixels(b, b.scalar(positions.dtype(), 1), from, to), 1);
  return filtered(b, x, to.axis, positions, how, max(reach, radius), stretch);
}

bool scales_as_sizes(Value x, const ResizedAxis& to) {
  if (!to.scale) return true;
  const Dim& from = x.dim(to.axis);
  if (from.is_constant() && to.size.is_constant())
    return *to.scale * static_cast<double>(from.value()) == static_cast<double>(to.size.value());
  const std::optional<int64_t> factor = exact_quotient(to.size, from).value_or(0).constant();
  return factor && *to.scale == static_cast<double>(*factor);
}

bool keeps_axis(Value x, const ResizedAxis& to, const Resampling& how) {
  const bool shifts = how.alignment == Alignment::region || how.alignment == Alignment::centres_unshifted;
  return x.dim(to.axis) == to.size && scales_as_sizes(x, to) && !shifts;
}

/// Whether nearest sampling by a whole factor repeats each pixel.
bool repeats_pixels(const Resampling& how) {
  if (how.alignment == Alignment::edges || how.alignment == Alignment::centres_unshifted)
    return how.rounding == Rounding::down;
  const bool to_closest = how.rounding == Rounding::half_down || how.rounding == Rounding::half_up;
  return to_closest && how.alignment == Alignment::centres;
}

/// The result of `Upsample` or `ResizeLinear`, or an absent value if neither computes it.
Value resize_natively(Builder& b, Value x, const std::vector<ResizedAxis>& axes, const Resampling& how) {
  const bool corners = how.alignment == Alignment::corners;
  const bool linear = how.kernel == ResizeKernel::linear && (corners || how.alignment == Alignment::centres);
  if (!linear && !(how.kernel == ResizeKernel::nearest && repeats_pixels(how))) return {};
  if ((x.rank() != 3 && x.rank() != 4) || !is_float(x.dtype()) || how.antialias) return {};
  Shape resized = x.shape();
  for (const ResizedAxis& to : axes) {
    if (to.axis < 2 || (!corners && !scales_as_sizes(x, to))) return {};
    resized[to.axis] = to.size;
  }
  const Value image = x.rank() == 3 ? b.unsqueeze(x, 2) : x;
  const Shape sizes = resized.from(2).padded_to(2);
  Ints factors;
  for (const int i : {0, 1})
    factors.push_back(exact_quotient(sizes[i], image.dim(i + 2)).value_or(0).constant().value_or(0));
  if (factors[0] > 0 && factors[1] > 0) return b.reshape(b.build(Upsample{factors, linear, corners}, {image}), resized);
  return linear ? b.reshape(b.build(ResizeLinear{sizes, corners}, {image}), resized) : Value();
}

}  // namespace

Value resample_axis(Builder& b, Value x, int64_t axis, Value positions, const Resampling& how) {
  if (how.kernel == ResizeKernel::nearest) return gather_clamped(b, x, axis, rounded(b, positions, how.rounding));
  return filtered(b, x, axis, positions, how, radius_of(how.kernel), {});
}

Value resize(Builder& b, Value x, const std::vector<ResizedAxis>& axes, const Resampling& how) {
  std::vector<ResizedAxis> changed = axes;
  std::erase_if(changed, [&](const ResizedAxis& to) { return keeps_axis(x, to, how); });
  if (changed.empty()) return x;
  if (const Value native = resize_natively(b, x, changed, how)) return native;

  Value inside;
  for (const ResizedAxis& to : changed) {
    const Dim from = x.dim(to.axis);
    b.require(less(0, to.size), "a resized image has pixels");
    const Value positions = source_positions(b, from, to, how.alignment, position_dtype(x.dtype()));
    const bool widens = how.antialias && how.kernel != ResizeKernel::nearest;
    x = widens ? antialiased(b, x, to, positions, how) : resample_axis(b, x, to.axis, positions, how);
    if (how.alignment != Alignment::region) continue;
    const Value here = b.along_axis(lies_inside(b, positions, from), to.axis, x.rank());
    inside = inside ? b.logical_and(inside, here) : here;
  }
  return inside ? b.select(inside, x, how.extrapolation) : x;
}

Value affine_grid(Builder& b, Value theta, const Shape& sizes, bool align_corners) {
  const int64_t count = sizes.rank();
  check(theta.rank() == 3 && theta.dim(1) == count && theta.dim(2) == count + 1, "{} does not transform {} axes",
        theta.type(), count);
  const auto column = [&](int64_t index) {
    return b.reshape(b.pick(theta, 2, index), Shape::filled(count + 2, 1).with(0, theta.dim(0)).with(count + 1, count));
  };
  Value grid = column(count);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim& size = sizes[axis];
    const Value doubled = b.cast(b.sub(b.mul(b.iota(size), 2), size - 1), position_dtype(theta.dtype()));
    const Value at = b.cast(b.div(doubled, align_corners ? max(size - 1, 1) : size), theta.dtype());
    grid = b.add(grid, b.mul(b.along_axis(at, axis + 1, count + 2), column(count - 1 - axis)));
  }
  return grid;
}

}  // namespace transom::compose
