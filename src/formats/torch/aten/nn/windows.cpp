// Convolution, pooling and resizing.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/scalars.h"
#include "ops/resize.h"

namespace transom::torch {
namespace {

/// Runs `apply` on [batch, channels, spatial...], giving an image without a batch axis one for the while.
Value batched(Builder& b, Value x, int64_t spatial, FunctionRef<Value(Value)> apply) {
  return x.rank() == spatial + 1 ? b.squeeze(apply(b.unsqueeze(x, 0)), {0}) : apply(x);
}

Value convolve(Call& c, bool transposed) {
  const Value weight = c.tensor("weight");
  const int64_t spatial = weight.rank() - 2;
  check(spatial >= 1, "the weight is {}", weight.type());
  const Ints strides = c.per_axis("stride", spatial);
  const Ints dilations = c.per_axis("dilation", spatial);
  const bool named = c["padding"].as<std::string>() != nullptr;
  Ints before = named ? Ints(spatial, 0) : c.per_axis("padding", spatial);
  Ints after = before;
  const Ints extra = c.has("output_padding") ? c.per_axis("output_padding", spatial) : Ints(spatial, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    if (transposed) after[i] = (Dim(after[i]) - extra[i]).value();
    if (!named || c.text("padding") == "valid") continue;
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

/// A pooling of `x`, with `ceil_mode` expressed as more padding at the end.
Pool pooling(Call& c, PoolFn fn, Value x, int64_t spatial) {
  Pool pool{fn, c.per_axis("kernel_size", spatial)};
  pool.strides = c.sizes("stride").empty() ? pool.kernel : c.per_axis("stride", spatial);
  pool.dilations = c.has("dilation") ? c.per_axis("dilation", spatial) : Ints(spatial, 1);
  pool.pad_before = pool.pad_after = c.per_axis("padding", spatial);
  for (int64_t i = 0; c.flag("ceil_mode") && i < spatial; ++i) {
    // The last window may hang over, but not start beyond the input.
    const Dim reach = Dim(pool.kernel[i] - 1) * pool.dilations[i];
    const Dim most = min(Dim(pool.pad_before[i]) + pool.strides[i] - 1, reach);
    const Dim unused = floor_mod(x.dim(i + 2) + pool.pad_before[i] + most - reach - 1, pool.strides[i]);
    pool.pad_after[i] = max(unused.is_constant() ? most - unused : most, pool.pad_before[i]).value();
  }
  return pool;
}

/// Where each window has its first greatest element, as a position in the flattened image.
Value places_of_maxima(Builder& b, const Pool& pool, Value x, const Shape& pooled) {
  const int64_t spatial = std::ssize(pool.kernel);
  Value places = b.scalar(DType::i64, 0);
  for (int64_t i = 0; i < spatial; ++i) {
    const Value starts = b.along_axis(b.mul(b.iota(pooled[i + 2]), pool.strides[i]), i, 2 * spatial);
    const Value at =
        b.sub(b.add(starts, b.along_axis(b.mul(b.iota(pool.kernel[i]), pool.dilations[i]), spatial + i, 2 * spatial)),
              pool.pad_before[i]);
    // Padding repeats a tap that is inside, so it can win only together with that one.
    const Value overshoot = b.max(b.sub(at, x.dim(i + 2) - 1), 0);
    const Value undershoot = b.max(b.neg(at), 0);
    const auto whole_taps = [&](Value distance) {
      return b.mul(b.floor_div(b.add(distance, pool.dilations[i] - 1), pool.dilations[i]), pool.dilations[i]);
    };
    places = b.add(b.mul(places, x.dim(i + 2)), b.sub(b.add(at, whole_taps(undershoot)), whole_taps(overshoot)));
  }
  const Dim windows = pooled.from(2).product();
  const Dim taps = element_count(pool.kernel);
  const Value table = b.reshape(places, {windows, taps});
  const Value planes = b.reshape(x, {x.dim(0) * x.dim(1), x.shape().from(2).product()});
  const Value best = b.build(ArgExtreme{2, true}, {b.gather(planes, table, 1)});
  const Value entry = b.add(best, b.unsqueeze(b.mul(b.iota(windows), taps), 1));
  return b.reshape(b.gather(b.reshape(table, {windows * taps}), entry, 0), pooled);
}

template <int kSpatial, bool kWithIndices>
Argument max_pool(Call& c) {
  Value places;
  const Value pooled = batched(c.b, c.self(), kSpatial, [&](Value x) {
    const Pool pool = pooling(c, PoolFn::max, x, kSpatial);
    const Value result = c.b.build(pool, {x});
    if (kWithIndices) places = places_of_maxima(c.b, pool, x, result.shape());
    return result;
  });
  return kWithIndices ? Argument(Values{pooled, c.b.reshape(places, pooled.shape())}) : Argument(pooled);
}

template <int kSpatial>
Argument average_pool(Call& c) {
  return batched(c.b, c.self(), kSpatial, [&](Value x) {
    Pool pool = pooling(c, c.flag("count_include_pad") ? PoolFn::average : PoolFn::average_inside, x, kSpatial);
    if (c.has("divisor_override")) {
      pool.fn = PoolFn::average;
      return c.b.mul(c.b.build(pool, {x}),
                     static_cast<double>(element_count(pool.kernel)) / c.number("divisor_override"));
    }
    if (pool.fn == PoolFn::average && pool.pad_after != pool.pad_before) {
      // The padding that was asked for counts, and what `ceil_mode` adds does not.
      const Shape counted = Shape{0, 0}.followed_by(Shape::of(pool.pad_before));
      x = c.b.pad(x, PadMode::constant, counted, counted);
      for (int i = 0; i < kSpatial; ++i) pool.pad_after[i] -= std::exchange(pool.pad_before[i], 0);
      pool.fn = PoolFn::average_inside;
    }
    return c.b.build(pool, {x});
  });
}

/// Averages one axis into `cells` overlapping ranges, as a product with their weights.
Value average_into_cells(Builder& b, Value x, int64_t axis, const Dim& cells) {
  const Dim size = x.dim(axis);
  const Value cell = b.iota(cells);
  const Value first = b.floor_div(b.mul(cell, size), cells);
  const Value end = b.floor_div(b.add(b.mul(cell, size), size + cells - 1), cells);
  const Value at = b.unsqueeze(b.iota(size), 1);
  const Value member = b.cast(b.logical_and(b.less_equal(first, at), b.less(at, end)), x.dtype());
  return b.move_axis(b.matmul(b.move_axis(x, axis, -1), b.div(member, b.cast(b.sub(end, first), x.dtype()))), -1, axis);
}

template <int kSpatial>
Argument adaptive_average_pool(Call& c) {
  Shape cells = c.sizes("output_size");
  if (cells.rank() == 1) cells = Shape::filled(kSpatial, cells[0]);
  check(cells.rank() == kSpatial, "output_size has {} entries", cells.rank());
  return batched(c.b, c.self(), kSpatial, [&](Value x) {
    if (cells.product() == 1) return c.b.reduce(ReduceFn::mean, x, axis_range(2, x.rank()));
    Ints kernel;
    for (int i = 0; i < kSpatial; ++i) {
      const std::optional<Dim> ratio = exact_quotient(x.dim(i + 2), cells[i]);
      const bool even = ratio && ratio->is_constant();
      kernel.push_back(even ? ratio->value() : 1);
      if (!even) x = average_into_cells(c.b, x, i + 2, cells[i]);
    }
    const Ints none(kSpatial, 0);
    return element_count(kernel) == 1
               ? x
               : c.b.build(Pool{PoolFn::average, kernel, kernel, Ints(kSpatial, 1), none, none}, {x});
  });
}

/// The `.vec` overloads have one list of scales, and the others a parameter for each axis.
std::optional<double> scale_of(Call& c, int64_t axis_from_end) {
  if (c.has("scale_factors")) {
    const Argument::List& scales = c["scale_factors"].list();
    return scales[wrap_axis(axis_from_end, std::ssize(scales))].number();
  }
  constexpr std::string_view kNames[] = {"scales_d", "scales_h", "scales_w"};
  const std::string_view name = c.has("scales") ? "scales" : kNames[3 + axis_from_end];
  return c.has(name) ? std::optional(c.number(name)) : std::nullopt;
}

template <ResizeFilter kFilter>
Argument interpolate(Call& c) {
  Value x = c.self();
  check(x.rank() >= 3 && x.rank() <= 5, "cannot resize {}", x.type());
  const bool align_corners = c.has("align_corners") && c.flag("align_corners");
  std::vector<Resizing> axes;
  Ints factors;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const std::optional<double> scale = scale_of(c, axis - x.rank());
    const Dim size = c.has("output_size") ? c.sizes("output_size").at(axis - 2)
                                          : floor_of_product(c.b, x.dim(axis), scale.value_or(1));
    axes.push_back({kFilter, size, align_corners, align_corners ? std::nullopt : scale});
    const std::optional<int64_t> factor = exact_quotient(size, x.dim(axis)).value_or(0).constant();
    if (factor > 0 && (!axes.back().scale || scale == static_cast<double>(*factor))) factors.push_back(*factor);
  }
  if (kFilter != ResizeFilter::cubic && x.rank() == 4 && factors.size() == 2 && is_float(x.dtype())) {
    return c.b.build(Upsample{factors, kFilter == ResizeFilter::linear, align_corners}, {x});
  }
  for (int64_t axis = 2; axis < x.rank(); ++axis) x = resize_axis(c.b, x, axis, axes[axis - 2]);
  return x;
}

#define POOL_PARAMETERS "(self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False)"
#define AVERAGE_PARAMETERS \
  "(self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None)"
#define SCALES "scale_factors=None, scales=None, scales_d=None, scales_h=None, scales_w=None)"

constexpr AtenOp kOps[] = {
    {"conv1d|conv2d|conv3d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
     [](Call& c) -> Argument { return convolve(c, false); }},
    {"conv_transpose1d|conv_transpose2d|conv_transpose3d(input, weight, bias=None, stride=1, padding=0, "
     "output_padding=0, groups=1, dilation=1)",
     [](Call& c) -> Argument { return convolve(c, true); }},
    {"convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)",
     [](Call& c) -> Argument { return convolve(c, c.flag("transposed")); }},

    {"max_pool1d" POOL_PARAMETERS, max_pool<1, false>},
    {"max_pool2d" POOL_PARAMETERS, max_pool<2, false>},
    {"max_pool3d" POOL_PARAMETERS, max_pool<3, false>},
    {"max_pool1d_with_indices" POOL_PARAMETERS, max_pool<1, true>},
    {"max_pool2d_with_indices" POOL_PARAMETERS, max_pool<2, true>},
    {"max_pool3d_with_indices" POOL_PARAMETERS, max_pool<3, true>},
    {"avg_pool1d" AVERAGE_PARAMETERS, average_pool<1>},
    {"avg_pool2d" AVERAGE_PARAMETERS, average_pool<2>},
    {"avg_pool3d" AVERAGE_PARAMETERS, average_pool<3>},
    {"adaptive_avg_pool1d(self, output_size)", adaptive_average_pool<1>},
    {"adaptive_avg_pool2d|_adaptive_avg_pool2d(self, output_size)", adaptive_average_pool<2>},
    {"adaptive_avg_pool3d|_adaptive_avg_pool3d(self, output_size)", adaptive_average_pool<3>},

    {"upsample_nearest1d|upsample_nearest2d|upsample_nearest3d(input, output_size, " SCALES,
     interpolate<ResizeFilter::nearest>},
    {"_upsample_nearest_exact1d|_upsample_nearest_exact2d|_upsample_nearest_exact3d(input, output_size, " SCALES,
     interpolate<ResizeFilter::nearest_exact>},
    {"upsample_linear1d|upsample_bilinear2d|upsample_trilinear3d(input, output_size, align_corners, " SCALES,
     interpolate<ResizeFilter::linear>},
    {"upsample_bicubic2d(input, output_size, align_corners, " SCALES, interpolate<ResizeFilter::cubic>},
};

}  // namespace

Family window_ops() { return {"Convolution, pooling and resizing", kOps}; }

}  // namespace transom::torch
