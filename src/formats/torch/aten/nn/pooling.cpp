#include "compose/pooling.h"

#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"

namespace transom::torch {
namespace {

Pool pooling(Call& c, PoolFn fn, int64_t spatial) {
  Pool pool{fn, c.per_axis("kernel_size", spatial)};
  pool.strides = c.sizes("stride").empty() ? pool.kernel : c.per_axis("stride", spatial);
  pool.dilations = c.has("dilation") ? c.per_axis("dilation", spatial) : Ints(spatial, 1);
  pool.pad_before = pool.pad_after = c.per_axis("padding", spatial);
  return pool;
}

/// The same, with `ceil_mode` expressed as more padding at the end.
Pool pooling_of(Call& c, PoolFn fn, Value x) {
  const Pool pool = pooling(c, fn, x.rank() - 2);
  return c.flag("ceil_mode") ? compose::with_ceil_mode(pool, x) : pool;
}

/// A kernel that is as large as the image may vary with it, which the attributes of `Pool` cannot.
bool covers_varying_image(Call& c, Value x) {
  const int64_t spatial = x.rank() - 2;
  const Shape kernel = sizes_per_axis(c, "kernel_size", spatial);
  if (kernel.is_constant()) return false;
  const bool dilated = c.has("dilation") && c.per_axis("dilation", spatial) != Ints(spatial, 1);
  check(!dilated && c.per_axis("padding", spatial) == Ints(spatial, 0), "a kernel that varies is padded or dilated");
  const Shape strides = c.sizes("stride").empty() ? kernel : sizes_per_axis(c, "stride", spatial);
  // One window fits exactly, so rounding the count up changes nothing.
  c.flag("ceil_mode");
  for (int64_t i = 0; i < spatial; ++i) {
    const bool skips_axis = kernel[i] == 1 && strides[i] == 1;
    check(skips_axis || c.b.proves(equal(kernel[i], x.dim(i + 2))), "a kernel that varies must cover the whole image");
  }
  return true;
}

Value reduce_kernel_axes(Call& c, ReduceFn fn, Value x) {
  Ints axes = axis_range(2, x.rank());
  const Shape kernel = sizes_per_axis(c, "kernel_size", x.rank() - 2);
  std::erase_if(axes, [&](int64_t axis) { return kernel[axis - 2] == 1; });
  return c.b.reduce(fn, x, axes);
}

/// Pools integers as floats. Where those cannot hold them, the model fails.
Value as_floats(Builder& b, Value x) {
  if (!is_integer(x.dtype())) return x;
  if (byte_width(x.dtype()) > 2) {
    constexpr int64_t kExact = 1 << 24;
    const Value largest = b.reduce(ReduceFn::max, b.flatten(b.abs(b.cast(x, DType::i64))), {0});
    b.require(less(b.to_sizes(largest)[0], kExact), "pooled integers are exact as floats");
  }
  return b.cast(x, DType::f32);
}

/// Both results of a pooling that also says where its maxima are.
Argument with_places(Call& c, int64_t spatial, FunctionRef<compose::Maxima(Value)> find) {
  compose::Maxima maxima;
  const Value values =
      batched(c.b, c.self(), spatial, [&](Value x) { return (maxima = find(as_floats(c.b, x))).values; });
  return Values{c.b.cast(values, c.self().dtype()), c.b.reshape(maxima.places, values.shape())};
}

template <int kSpatial>
Argument max_pool(Call& c) {
  return batched(c.b, c.self(), kSpatial, [&](Value x) {
    if (covers_varying_image(c, x)) return reduce_kernel_axes(c, ReduceFn::max, x);
    return c.b.cast(c.b.build(pooling_of(c, PoolFn::max, x), {as_floats(c.b, x)}), x.dtype());
  });
}

template <int kSpatial>
Argument max_pool_with_indices(Call& c) {
  return with_places(c, kSpatial, [&](Value x) {
    const Pool pool = pooling_of(c, PoolFn::max, x);
    return compose::Maxima{c.b.build(pool, {x}), compose::places_of_maxima(c.b, x, pool)};
  });
}

Value average(Call& c, Value x) {
  const int64_t spatial = x.rank() - 2;
  const PoolFn fn = c.flag("count_include_pad") ? PoolFn::average : PoolFn::average_inside;
  const bool whole = covers_varying_image(c, x);
  if (!c.has("divisor_override")) {
    return whole ? reduce_kernel_axes(c, ReduceFn::mean, x)
                 : compose::pool(c.b, x, pooling(c, fn, spatial), c.flag("ceil_mode"));
  }
  const double divisor = c.number("divisor_override");
  if (whole) return c.b.div(reduce_kernel_axes(c, ReduceFn::sum, x), divisor);
  const Pool pool = pooling_of(c, PoolFn::average, x);
  return c.b.mul(c.b.build(pool, {x}), static_cast<double>(element_count(pool.kernel)) / divisor);
}

/// The exact sum of each window, divided toward zero. A mean of floats could fall just short of a whole number.
Value integer_average(Call& c, Value x) {
  Builder& b = c.b;
  const Pool pool = pooling_of(c, PoolFn::average, x);
  const auto count = static_cast<double>(element_count(pool.kernel));
  const auto sums = [&](Value y) { return b.mul(b.build(pool, {y}), count); };
  const auto whole = [&](Value y) { return b.cast(b.unary(UnaryFn::round, y), DType::i64); };
  // Pooling ones shows the divisor of each window, and the digits are summed apart so that each sum stays exact.
  const Value ones = b.full(DType::f32, x.shape(), 1);
  const Value divisors = whole(b.div(sums(ones), average(c, ones)));
  constexpr int64_t kBase = 1 << 12;
  const Value wide = b.cast(as_floats(b, x), DType::i64);
  const auto digit_sums = [&](Value digits) { return whole(sums(b.cast(digits, DType::f32))); };
  const Value high = b.mul(digit_sums(b.floor_div(wide, kBase)), kBase);
  return b.cast(b.trunc_div(b.add(high, digit_sums(b.mod(wide, kBase))), divisors), x.dtype());
}

template <int kSpatial>
Argument average_pool(Call& c) {
  return batched(c.b, c.self(), kSpatial,
                 [&](Value x) { return is_integer(x.dtype()) ? integer_average(c, x) : average(c, x); });
}

template <int kSpatial>
Argument adaptive_average_pool(Call& c) {
  const Shape cells = sizes_per_axis(c, "output_size", kSpatial);
  return batched(c.b, c.self(), kSpatial, [&](Value x) { return compose::adaptive_average_pool(c.b, x, cells); });
}

template <int kSpatial>
Argument adaptive_max_pool(Call& c) {
  const Shape cells = sizes_per_axis(c, "output_size", kSpatial);
  return with_places(c, kSpatial, [&](Value x) { return compose::adaptive_max_pool(c.b, x, cells); });
}

/// The windows of one axis for each plane. They start at even steps from the plane's sample, rounded down.
Value fractional_windows(Builder& b, Value samples, const Dim& size, int64_t kernel, const Dim& count) {
  const Dim last = size - kernel;
  b.require(less_equal(count - 1, last), "the windows start at different places");
  const Value step = b.div(b.scalar(samples.dtype(), last), max(count - 1, 1));
  const Value window = b.iota(count);
  const auto whole = [&](Value at) { return b.cast(b.mul(at, step), DType::i64); };
  const Value starts = b.sub(whole(b.add(b.cast(window, samples.dtype()), samples)), whole(samples));
  return b.add(b.unsqueeze(b.select(b.less(window, count - 1), starts, last), 2), b.iota(kernel));
}

template <int kSpatial>
Argument fractional_max_pool(Call& c) {
  const Ints kernel = c.per_axis("kernel_size", kSpatial);
  const Shape counts = sizes_per_axis(c, "output_size", kSpatial);
  return with_places(c, kSpatial, [&](Value x) {
    const Value samples = c.b.reshape(c.tensor("random_samples"), {x.dim(0) * x.dim(1), kSpatial});
    Values windows;
    for (int i = 0; i < kSpatial; ++i) {
      // In two dimensions the sample for the width comes first.
      const Value own = c.b.slice(samples, 1, kSpatial == 2 ? 1 - i : i, 1);
      windows.push_back(fractional_windows(c.b, own, x.dim(i + 2), kernel[i], counts[i]));
    }
    return compose::max_of_windows(c.b, x, windows);
  });
}

template <int kSpatial>
Argument unpool(Call& c) {
  return batched(c.b, c.self(), kSpatial, [&](Value x) {
    return compose::unpool(c.b, x, c.tensor("indices"), sizes_per_axis(c, "output_size", kSpatial));
  });
}

#define MAX_PARAMETERS "(self, kernel_size, stride=[], padding=0, dilation=1, ceil_mode=False)"
#define AVERAGE_PARAMETERS \
  "(self, kernel_size, stride=[], padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None)"

constexpr AtenOp kOps[] = {
    {"max_pool1d" MAX_PARAMETERS, max_pool<1>},
    {"max_pool2d" MAX_PARAMETERS, max_pool<2>},
    {"max_pool3d" MAX_PARAMETERS, max_pool<3>},
    {"max_pool1d_with_indices" MAX_PARAMETERS, max_pool_with_indices<1>},
    {"max_pool2d_with_indices" MAX_PARAMETERS, max_pool_with_indices<2>},
    {"max_pool3d_with_indices" MAX_PARAMETERS, max_pool_with_indices<3>},
    {"avg_pool1d" AVERAGE_PARAMETERS, average_pool<1>},
    {"avg_pool2d" AVERAGE_PARAMETERS, average_pool<2>},
    {"avg_pool3d" AVERAGE_PARAMETERS, average_pool<3>},
    {"adaptive_avg_pool1d(self, output_size)", adaptive_average_pool<1>},
    {"adaptive_avg_pool2d|_adaptive_avg_pool2d(self, output_size)", adaptive_average_pool<2>},
    {"adaptive_avg_pool3d|_adaptive_avg_pool3d(self, output_size)", adaptive_average_pool<3>},
    {"adaptive_max_pool1d(self, output_size)", adaptive_max_pool<1>},
    {"adaptive_max_pool2d(self, output_size)", adaptive_max_pool<2>},
    {"adaptive_max_pool3d(self, output_size)", adaptive_max_pool<3>},
    {"fractional_max_pool2d(self, kernel_size, output_size, random_samples)", fractional_max_pool<2>},
    {"fractional_max_pool3d(self, kernel_size, output_size, random_samples)", fractional_max_pool<3>},
    {"max_unpool2d(self, indices, output_size)", unpool<2>},
    {"max_unpool3d(self, indices, output_size, ~stride, ~padding)", unpool<3>},
};

}  // namespace

Family pooling_ops() { return {"Pooling", kOps}; }

}  // namespace transom::torch
