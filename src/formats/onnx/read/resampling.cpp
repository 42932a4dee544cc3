// Resizing and warping.

#include <algorithm>
#include <cmath>

#include "compose/resample.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

using compose::Alignment;
using compose::ResizedAxis;
using compose::ResizeKernel;
using compose::Rounding;
using Targets = std::vector<ResizedAxis>;

int64_t scaled_size(int64_t size, double scale) {
  return static_cast<int64_t>(static_cast<float>(size) * static_cast<float>(scale));
}

/// floor(size * scale) as runtimes compute it, in float32. Nothing if no simple fraction gives the same at all sizes.
std::optional<Dim> scaled_size(const Dim& size, double scale) {
  constexpr int64_t kLargestDenominator = 1024;
  constexpr int64_t kLargestChecked = 1 << 16;
  if (size.is_constant()) return scaled_size(size.value(), scale);
  for (int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const int64_t numerator = std::llround(scale * static_cast<double>(denominator));
    if (static_cast<float>(static_cast<double>(numerator) / static_cast<double>(denominator)) != scale) continue;
    for (int64_t tried = 1; tried <= std::min(size.range().highest, kLargestChecked); ++tried) {
      if (scaled_size(tried, scale) != tried * numerator / denominator) return std::nullopt;
    }
    return floor_div(size * numerator, denominator);
  }
  return std::nullopt;
}

Dim computed_size(Builder& b, const Dim& size, Value scale) {
  return b.to_sizes(b.cast(b.mul(scale, size), DType::i64), kAnySize)[0];
}

Targets by_fixed_scales(Builder& b, Value x, const Ints& axes, const std::vector<double>& scales) {
  constexpr double kLargestScale = 1 << 20;
  check(scales.size() == axes.size(), "needs {} scales, got {}", axes.size(), scales.size());
  Targets targets;
  for (size_t i = 0; i < axes.size(); ++i) {
    check(scales[i] > 0 && scales[i] < kLargestScale, "cannot resize by {}", scales[i]);
    const Dim& from = x.dim(axes[i]);
    const std::optional<Dim> size = scaled_size(from, scales[i]);
    targets.push_back({axes[i], size ? *size : computed_size(b, from, b.scalar(DType::f32, scales[i])), scales[i]});
  }
  return targets;
}

Targets by_scales(OnnxNode& n, Value x, const Ints& axes, size_t input) {
  Builder& b = n.b;
  if (constant_of(n.input(input)) != nullptr) return by_fixed_scales(b, x, axes, n.input_numbers(input));
  const Value scales = b.reshape(n.input(input), {int64_t{std::ssize(axes)}});
  // Before opset 11 an exporter could only ask for sizes by dividing them by the input's.
  Targets targets;
  for (const SizeValue& ratio : n.sizes.elements(scales).value_or(SizeValues())) {
    const int64_t axis = axes[targets.size()];
    const std::optional<Dim> size = exact_quotient(x.dim(axis) * ratio.numerator, ratio.denominator);
    if (!size) break;
    targets.push_back({axis, *size});
  }
  if (targets.size() == axes.size()) return targets;

  targets.clear();
  for (const int64_t axis : axes) {
    const Value scale = b.pick(scales, 0, int64_t{std::ssize(targets)});
    targets.push_back({.axis = axis, .size = computed_size(b, x.dim(axis), scale), .step = b.div(1, scale)});
  }
  return targets;
}

Targets by_sizes(OnnxNode& n, Value x, const Ints& axes, size_t policy) {
  const Shape sizes = n.input_sizes(3, kAnySize);
  check(sizes.size() == axes.size(), "needs {} sizes, got {}", axes.size(), sizes.size());
  Targets targets;
  for (size_t i = 0; i < axes.size(); ++i) targets.push_back({axes[i], sizes[i]});
  if (policy == 0 || targets.empty()) return targets;

  std::vector<double> ratios;
  for (const ResizedAxis& to : targets) {
    check(to.size.is_constant() && x.dim(to.axis).constant() > 0, "keeping the aspect ratio needs fixed sizes");
    ratios.push_back(static_cast<double>(to.size.value()) / static_cast<double>(x.dim(to.axis).value()));
  }
  const double scale = policy == 1 ? std::ranges::min(ratios) : std::ranges::max(ratios);
  for (ResizedAxis& to : targets)
    to = {to.axis, static_cast<int64_t>(std::llround(scale * static_cast<double>(x.dim(to.axis).value()))), scale};
  return targets;
}

ResizeKernel kernel_of(OnnxNode& n) {
  const size_t mode = n.choice("mode", {"nearest", "linear", "cubic", "bilinear"});
  return mode == 0 ? ResizeKernel::nearest : mode == 2 ? ResizeKernel::cubic : ResizeKernel::linear;
}

Value resized(Builder& b, Value x, const Targets& targets, const compose::Resampling& how) {
  if (is_float(x.dtype()) || how.kernel == ResizeKernel::nearest) return compose::resize(b, x, targets, how);
  const Value y = b.unary(UnaryFn::round, compose::resize(b, precise(b, x), targets, how));
  const IntegerLimits limits = integer_limits(x.dtype());
  return b.cast(b.min(b.max(y, limits.lowest), limits.highest), x.dtype());
}

/// A scale such as 1.1 leaves a small image at its size. ONNX Runtime and PyTorch then copy it.
Value resized_or_copied(Builder& b, Value x, const Targets& targets, const compose::Resampling& how) {
  Dim change = 0;
  for (const ResizedAxis& to : targets) change = change + max(to.size - x.dim(to.axis), x.dim(to.axis) - to.size);
  const bool may_keep_size =
      std::ranges::any_of(targets, [](const ResizedAxis& to) { return to.scale > 1 && to.scale < 2; });
  if (!may_keep_size || b.proves(less(0, change))) return resized(b, x, targets, how);
  if (change == 0) return x;
  const Value y = resized(b, x, targets, how);
  Shape extra;
  for (int axis = 0; axis < x.rank(); ++axis) extra.push_back(y.dim(axis) - x.dim(axis));
  const Value padded = b.pad(x, PadMode::constant, Shape::filled(x.rank(), 0), extra);
  return b.select(b.equal(b.scalar(DType::i64, change), 0), b.reshape(padded, y.shape()), y);
}

std::vector<double> scales_in_attributes(OnnxNode& n) {
  if (n.has("scales")) return n.reals("scales");
  return {1, 1, n.real("height_scale", 0), n.real("width_scale", 0)};
}

/// Upsample, and Resize before opset 11.
Results resize_simply(OnnxNode& n) {
  const Value x = n.input(0);
  const Ints axes = axis_range(0, x.rank());
  Targets growing = n.has("scales") || n.opset() < 7 ? by_fixed_scales(n.b, x, axes, scales_in_attributes(n))
                                                     : by_scales(n, x, axes, 1);
  compose::Resampling how{.kernel = kernel_of(n), .alignment = Alignment::edges};
  // The specification leaves the rounding open. ONNX Runtime goes up on an axis that shrinks.
  const auto shrinks = [&](const ResizedAxis& to) { return n.b.proves(less(to.size, x.dim(to.axis))); };
  Targets shrinking;
  std::ranges::copy_if(growing, std::back_inserter(shrinking), shrinks);
  std::erase_if(growing, shrinks);
  for (const ResizedAxis& to : growing) {
    if (how.kernel == ResizeKernel::nearest) n.b.require(less_equal(x.dim(to.axis), to.size), "the axis grows");
  }
  const Value grown = shrinking.empty() ? resized_or_copied(n.b, x, growing, how) : resized(n.b, x, growing, how);
  how.rounding = Rounding::up;
  return resized(n.b, grown, shrinking, how);
}

compose::Resampling resampling_of(OnnxNode& n) {
  constexpr Rounding kRoundings[] = {Rounding::half_down, Rounding::half_up, Rounding::down, Rounding::up,
                                     Rounding::down};
  // In the order of Alignment.
  constexpr std::string_view kAlignments[] = {"half_pixel",           "pytorch_half_pixel", "half_pixel_symmetric",
                                              "tf_half_pixel_for_nn", "asymmetric",         "align_corners",
                                              "tf_crop_and_resize"};
  return {kernel_of(n),
          static_cast<Alignment>(n.choice("coordinate_transformation_mode", kAlignments)),
          kRoundings[n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "pytorch"})],
          n.real("cubic_coeff_a", -0.75),
          n.flag("antialias"),
          n.flag("exclude_outside"),
          n.real("extrapolation_value", 0)};
}

/// PopART's nearest neighbours before opset 11, and later with `nearest_mode="pytorch"`: the position is divided by the
/// scale and rounded down, and an axis that keeps its size stays as it is.
Value resized_as_in_popart(Builder& b, Value x, Targets targets) {
  std::erase_if(targets, [&](const ResizedAxis& to) { return to.size == x.dim(to.axis); });
  return resized(b, x, targets,
                 {.kernel = ResizeKernel::nearest, .alignment = Alignment::edges, .rounding = Rounding::down});
}

Results resize_in_popart(OnnxNode& n) {
  if (kernel_of(n) != ResizeKernel::nearest) return resize_simply(n);
  return resized_as_in_popart(n.b, n.input(0), by_scales(n, n.input(0), axis_range(0, n.input(0).rank()), 1));
}

Results resize(OnnxNode& n) {
  if (n.opset() < 11) return resize_simply(n);
  Builder& b = n.b;
  const Value x = n.input(0);
  Ints axes = n.integers("axes", axis_range(0, x.rank()));
  for (int64_t& axis : axes) axis = wrap_axis(axis, x.rank());
  const size_t policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const auto is_given = [&](size_t index) { return n.optional_input(index) && n.input(index).shape().product() != 0; };
  const bool has_scales = is_given(2);
  check(has_scales != is_given(3), "needs either scales or sizes");
  Targets targets = has_scales ? by_scales(n, x, axes, 2) : by_sizes(n, x, axes, policy);

  compose::Resampling how = resampling_of(n);
  if (n.text("nearest_mode", "") == "pytorch") {
    check(how.kernel == ResizeKernel::nearest, "nearest_mode \"pytorch\" needs the mode \"nearest\"");
    n.optional_input(1);  // It takes the place of the alignment, and of its region.
    return resized_as_in_popart(b, x, targets);
  }
  if (is_given(1) && how.alignment == Alignment::region) {
    const Value region = b.reshape(n.input(1), {2, int64_t{std::ssize(axes)}});
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      targets[i].start = b.pick(b.pick(region, 0, 0), 0, i);
      targets[i].end = b.pick(b.pick(region, 0, 1), 0, i);
    }
  }
  check(is_given(1) || how.alignment != Alignment::region, "tf_crop_and_resize needs a region");
  std::erase_if(targets, [&](const ResizedAxis& to) {
    const bool is_whole = !to.start || (scalar_of(to.start) == 0 && scalar_of(to.end) == 1);
    const bool stays_put = how.alignment != Alignment::centres_unshifted || to.axis < 2;
    return to.size == x.dim(to.axis) && to.scale.value_or(1) == 1 && is_whole && stays_put;
  });
  const auto has_several = [&](const ResizedAxis& to) { return b.proves(less(1, to.size)); };
  if (how.alignment == Alignment::centres_or_first && std::ranges::all_of(targets, has_several))
    how.alignment = Alignment::centres;
  return how.alignment == Alignment::region ? resized(b, x, targets, how) : resized_or_copied(b, x, targets, how);
}

Results grid_sample(OnnxNode& n) {
  constexpr Filter kFilters[] = {Filter::linear, Filter::linear, Filter::nearest, Filter::cubic, Filter::cubic};
  const bool corners = n.flag("align_corners");
  const Outside outsides[] = {Outside::zeros, Outside::border, corners ? Outside::reflect : Outside::symmetric};
  const GridSample op{kFilters[n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
                      outsides[n.choice("padding_mode", {"zeros", "border", "reflection"})], corners};
  const Value x = n.input(0);
  const Value grid = n.input(1);
  if (x.dtype() == grid.dtype()) return n.b.build(op, {x, grid});
  const Value wide = precise(n.b, x);
  return n.b.cast(n.b.build(op, {wide, n.b.cast(grid, wide.dtype())}), x.dtype());
}

Results affine_grid(OnnxNode& n) {
  const Shape sizes = n.input_sizes(1, kAnySize);
  check(sizes.rank() > 2, "{} has no spatial axes", sizes);
  return compose::affine_grid(n.b, n.input(0), sizes.from(2), n.flag("align_corners"));
}

constexpr OnnxOp kOps[] = {
    {"Resize", resize},          {"ai.graphcore.Resize", resize_in_popart},
    {"Upsample", resize_simply}, {"GridSample", grid_sample},
    {"AffineGrid", affine_grid},
};

}  // namespace

Family resampling_ops() { return kOps; }

}  // namespace transom::onnx
