// `interpolate` and `grid_sample`.

#include "compose/resample.h"
#include "formats/torch/aten/nn/families.h"
#include "formats/torch/aten/nn/layers.h"
#include "formats/torch/aten/scalars.h"

namespace transom::torch {
namespace {

using compose::Alignment;
using compose::Resampling;
using compose::ResizedAxis;
using compose::ResizeKernel;

/// Up to this sum of output sizes, PyTorch has another kernel for nearest sampling in two dimensions.
constexpr int64_t kSmallOutput = 128;

/// The `.vec` overloads have one list of scales, and the others a parameter for each axis.
std::optional<double> scale_of(Call& c, int64_t axis_from_end) {
  if (c.has("scale_factors")) {
    const Argument::List& scales = c["scale_factors"].list();
    return scales[wrap_axis(axis_from_end, std::ssize(scales))].number();
  }
  constexpr std::string_view kNames[] = {"scales_d", "scales_h", "scales_w"};
  const std::string_view name = c.has("scales") ? "scales" : kNames[3 + axis_from_end];
  const double scale = c.has(name) ? c.number(name) : 0;
  return scale > 0 ? std::optional(scale) : std::nullopt;
}

std::vector<ResizedAxis> resized_axes(Call& c, Value x) {
  check(x.rank() >= 3 && x.rank() <= 5, "cannot resize {}", x.type());
  std::vector<ResizedAxis> axes;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const std::optional<double> scale = scale_of(c, axis - x.rank());
    check(scale || c.has("output_size"), "needs a size or a scale");
    const Dim size = c.has("output_size") ? sizes_per_axis(c, "output_size", x.rank() - 2)[axis - 2]
                                          : floor_of_product(c.b, x.dim(axis), *scale);
    axes.push_back({axis, size, scale});
  }
  return axes;
}

/// When PyTorch's kernel looks only at the sizes, although it was given a scale.
Condition ignores_scale(Value x, const std::vector<ResizedAxis>& axes, const ResizedAxis& to, const Resampling& how) {
  const Condition same = equal(to.size, x.dim(to.axis));
  if (how.kernel == ResizeKernel::linear || how.antialias) return same;
  if (how.alignment != Alignment::edges || axes.size() != 2) return equal(0, 1);
  return both(less_equal(axes[0].size + axes[1].size, kSmallOutput), either(same, equal(to.size, 2 * x.dim(to.axis))));
}

/// Sets the step, which PyTorch rounds to a float before it multiplies by it.
void set_step(Builder& b, Value x, ResizedAxis& to, const Condition& by_sizes) {
  const DType dtype = position_dtype(x.dtype());
  to.step = b.div(b.scalar(dtype, x.dim(to.axis)), to.size);
  if (b.proves(by_sizes)) to.scale.reset();
  if (!to.scale) return;
  const Value reciprocal = b.scalar(dtype, 1 / *to.scale);
  to.step = b.prove(by_sizes) == Truth::no
                ? reciprocal
                : b.select(b.equal(b.scalar(DType::i64, indicator(by_sizes)), 1), to.step, reciprocal);
}

Value interpolate(Call& c, Resampling how) {
  Builder& b = c.b;
  const Value x = c.self();
  const bool corners = c.has("align_corners") && c.flag("align_corners");
  std::vector<ResizedAxis> axes = resized_axes(c, x);
  for (ResizedAxis& to : axes) {
    if (corners) {
      to.scale.reset();
      const Dim span = (x.dim(to.axis) - 1) * min(to.size - 1, 1);
      to.step = b.div(b.scalar(position_dtype(x.dtype()), span), max(to.size - 1, 1));
    } else {
      set_step(b, x, to, ignores_scale(x, axes, to, how));
    }
  }
  // With antialiasing, aligned corners only change the step.
  if (corners && !how.antialias) how.alignment = Alignment::corners;
  return compose::resize(b, x, axes, how);
}

template <Alignment kAlignment>
Argument nearest(Call& c) {
  return interpolate(c, {ResizeKernel::nearest, kAlignment});
}

template <ResizeKernel kKernel>
Argument smooth(Call& c) {
  return interpolate(c, {kKernel});
}

template <ResizeKernel kKernel>
Argument antialiased(Call& c) {
  return interpolate(c, {.kernel = kKernel, .cubic_coefficient = -0.5, .antialias = true, .exclude_outside = true});
}

Argument grid_sample(Call& c) {
  enum class Mode : uint8_t { bilinear, nearest, bicubic };
  constexpr Filter kFilters[] = {Filter::linear, Filter::nearest, Filter::cubic};
  const Filter filter = kFilters[static_cast<size_t>(numbered(c, "interpolation_mode", Mode::bicubic))];
  const bool corners = c.flag("align_corners");
  const Outside outside = numbered(c, "padding_mode", Outside::reflect);
  return c.b.build(GridSample{filter, outside == Outside::reflect && !corners ? Outside::symmetric : outside, corners},
                   {c.self(), c.tensor("grid")});
}

Argument affine_grid(Call& c) {
  const Shape sizes = c.sizes("size");
  check(sizes.rank() == 4 || sizes.rank() == 5, "the size {} is not that of a batch of images or volumes", sizes);
  return compose::affine_grid(c.b, c.self(), sizes.from(2), c.flag("align_corners"));
}

#define SCALES_1D "scales=None)"
#define SCALES_2D "scales_h=None, scales_w=None)"
#define SCALES_3D "scales_d=None, scales_h=None, scales_w=None)"
#define SCALE_LIST "scale_factors:list)"
#define PLAIN "(self, output_size, "
#define ALIGNED "(self, output_size, align_corners, "

constexpr AtenOp kOps[] = {
    {"upsample_nearest1d|upsample_nearest2d|upsample_nearest3d" PLAIN SCALE_LIST, nearest<Alignment::edges>},
    {"upsample_nearest1d" PLAIN SCALES_1D, nearest<Alignment::edges>},
    {"upsample_nearest2d" PLAIN SCALES_2D, nearest<Alignment::edges>},
    {"upsample_nearest3d" PLAIN SCALES_3D, nearest<Alignment::edges>},
    {"_upsample_nearest_exact1d|_upsample_nearest_exact2d|_upsample_nearest_exact3d" PLAIN SCALE_LIST,
     nearest<Alignment::centres_unshifted>},
    {"_upsample_nearest_exact1d" PLAIN SCALES_1D, nearest<Alignment::centres_unshifted>},
    {"_upsample_nearest_exact2d" PLAIN SCALES_2D, nearest<Alignment::centres_unshifted>},
    {"_upsample_nearest_exact3d" PLAIN SCALES_3D, nearest<Alignment::centres_unshifted>},
    {"upsample_linear1d|upsample_bilinear2d|upsample_trilinear3d" ALIGNED SCALE_LIST, smooth<ResizeKernel::linear>},
    {"upsample_linear1d" ALIGNED SCALES_1D, smooth<ResizeKernel::linear>},
    {"upsample_bilinear2d" ALIGNED SCALES_2D, smooth<ResizeKernel::linear>},
    {"upsample_trilinear3d" ALIGNED SCALES_3D, smooth<ResizeKernel::linear>},
    {"upsample_bicubic2d" ALIGNED SCALE_LIST, smooth<ResizeKernel::cubic>},
    {"upsample_bicubic2d" ALIGNED SCALES_2D, smooth<ResizeKernel::cubic>},
    {"_upsample_bilinear2d_aa" ALIGNED SCALE_LIST, antialiased<ResizeKernel::linear>},
    {"_upsample_bilinear2d_aa" ALIGNED SCALES_2D, antialiased<ResizeKernel::linear>},
    {"_upsample_bicubic2d_aa" ALIGNED SCALE_LIST, antialiased<ResizeKernel::cubic>},
    {"_upsample_bicubic2d_aa" ALIGNED SCALES_2D, antialiased<ResizeKernel::cubic>},
    {"_upsample_lanczos2d_aa" ALIGNED SCALE_LIST, antialiased<ResizeKernel::lanczos>},
    {"_upsample_lanczos2d_aa" ALIGNED SCALES_2D, antialiased<ResizeKernel::lanczos>},
    {"grid_sampler|grid_sampler_2d|grid_sampler_3d(input, grid, interpolation_mode, padding_mode, align_corners)",
     grid_sample},
    {"affine_grid_generator(theta, size, align_corners)", affine_grid},
};

}  // namespace

Family resampling_ops() { return {"Resampling", kOps}; }

}  // namespace transom::torch
