// Convolution and pooling.

#include "compose/windows.h"

#include <algorithm>
#include <limits>

#include "compose/detection.h"
#include "compose/pooling.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

using compose::Patch;

enum class AutoPad : uint8_t { given, valid, same_upper, same_lower };

AutoPad auto_pad(OnnxNode& n) {
  if (n.text("auto_pad", "").empty()) return AutoPad::given;
  return static_cast<AutoPad>(n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Ints per_axis(OnnxNode& n, std::string_view name, size_t count, int64_t fallback) {
  const Ints values = n.integers(name, {});
  check(values.empty() || values.size() == count, "{} has {} entries, not {}", name, values.size(), count);
  return values.empty() ? Ints(count, fallback) : values;
}

/// The attributes that all these ops share, before any automatic padding.
Patch patch_of(OnnxNode& n, const Ints& kernel) {
  const size_t count = kernel.size();
  const Ints pads = per_axis(n, "pads", 2 * count, 0);
  const auto middle = pads.begin() + std::ssize(kernel);
  Patch patch{kernel,
              per_axis(n, "strides", count, 1),
              per_axis(n, "dilations", count, 1),
              {pads.begin(), middle},
              {middle, pads.end()}};
  check(std::ranges::all_of(patch.strides, [](int64_t stride) { return stride > 0; }), "strides are positive");
  return patch;
}

Ints kernel_of(OnnxNode& n, Value x, Value weight) {
  check(weight.rank() >= 3 && weight.rank() == x.rank(), "cannot convolve {} with {}", x.type(), weight.type());
  const Ints kernel = weight.shape().from(2).values();
  check(n.integers("kernel_shape", kernel) == kernel, "kernel_shape is not the weight's");
  return kernel;
}

Dim extent(const Patch& patch, size_t axis) { return (Dim(patch.kernel[axis]) - 1) * patch.dilations[axis] + 1; }

/// Padding for all axes of a tensor.
struct Margins {
  Shape before{0, 0};
  Shape after{0, 0};

  void add(const Dim& total, bool extra_after) {
    before.push_back(extra_after ? floor_div(total, 2) : total - floor_div(total, 2));
    after.push_back(total - before.back());
  }
  bool is_constant() const { return before.is_constant() && after.is_constant(); }
  void store_in(Patch& patch) const {
    patch.pad_before = before.from(2).values();
    patch.pad_after = after.from(2).values();
  }
};

/// Puts automatic padding into the patch. With a stride, it can depend on the size, and is then returned.
std::optional<Margins> apply_auto_pad(OnnxNode& n, Value x, Patch& patch) {
  const AutoPad mode = auto_pad(n);
  if (mode == AutoPad::given) return std::nullopt;
  check(x.shape().size() == patch.kernel.size() + 2, "the window does not fit {}", x.type());
  Margins margins;
  for (size_t i = 0; i < patch.kernel.size(); ++i) {
    const Dim& size = x.shape()[i + 2];
    const Dim needed = (ceil_div(size, patch.strides[i]) - 1) * patch.strides[i] + extent(patch, i);
    margins.add(mode == AutoPad::valid ? 0 : max(needed - size, 0), mode == AutoPad::same_upper);
  }
  patch.pad_before = patch.pad_after = Ints(patch.kernel.size(), 0);
  if (!margins.is_constant()) return margins;
  margins.store_in(patch);
  return std::nullopt;
}

Values with_bias(Value x, Value weight, Value bias) { return bias ? Values{x, weight, bias} : Values{x, weight}; }

Results conv_transpose(OnnxNode& n) {
  const Value x = n.input(0);
  Patch patch = patch_of(n, kernel_of(n, x, n.input(1)));
  const size_t count = patch.kernel.size();
  const Ints extra = per_axis(n, "output_padding", count, 0);
  const AutoPad mode = auto_pad(n);
  Shape wanted = Shape::of(n.integers("output_shape", {}));
  if (wanted.size() == count + 2) wanted = wanted.from(2);
  check(wanted.empty() || wanted.size() == count, "output_shape has {} entries", wanted.size());
  if (mode == AutoPad::valid) patch.pad_before = patch.pad_after = Ints(count, 0);
  for (size_t i = 0; i < count; ++i) {
    if (!wanted.empty() || mode >= AutoPad::same_upper) {
      const Dim& size = x.shape()[i + 2];
      const Dim natural = (size - 1) * patch.strides[i] + extent(patch, i) + extra[i];
      const int64_t total = (natural - (wanted.empty() ? size * patch.strides[i] : wanted[i])).value();
      patch.pad_before[i] = std::max<int64_t>(mode == AutoPad::same_upper ? total / 2 : total - total / 2, 0);
      patch.pad_after[i] = total - patch.pad_before[i];
    }
    patch.pad_after[i] = (Dim(patch.pad_after[i]) - extra[i]).value();
  }
  const ConvTranspose op{patch.strides, patch.dilations, patch.pad_before, patch.pad_after, n.integer("group", 1)};
  return n.b.build(op, with_bias(x, n.input(1), n.optional_input(2)));
}

Results deform_conv(OnnxNode& n) {
  const compose::Deformation how{n.input(2), n.optional_input(4), patch_of(n, kernel_of(n, n.input(0), n.input(1))),
                                 n.integer("group", 1), n.integer("offset_group", 1)};
  return compose::deformable_conv(n.b, n.input(0), n.input(1), n.optional_input(3), how);
}

Results causal_conv(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Value weight = n.input(1);
  check(x.rank() == 3 && weight.rank() == 3, "cannot convolve {} with {}", x.type(), weight.type());
  const int64_t dilation = n.integer("dilation", 1);
  check(dilation >= 1 && dilation <= kMostWindowPadding, "cannot dilate by {}", dilation);
  const Dim kept = (weight.dim(2) - 1) * dilation;
  const Value signal = n.optional_input(3) ? b.concat({n.input(3), x}, 2) : b.pad_axis(x, 2, kept, 0);
  Value y =
      b.build(Conv{{1}, {dilation}, {0}, {0}, weight.dim(0).value()}, with_bias(signal, weight, n.optional_input(2)));
  if (n.choice("activation", {"none", "silu", "swish"}) != 0) y = b.unary(UnaryFn::silu, y);
  return Values{y, b.slice(signal, 2, x.dim(2), kept)};
}

/// A pooling, and the padding that has to be added first.
struct Pooling {
  Pooling(OnnxNode& n, PoolFn fn, Value x) {
    Patch patch = patch_of(n, n.integers("kernel_shape"));
    margins = apply_auto_pad(n, x, patch);
    op = {fn, patch.kernel, patch.strides, patch.dilations, patch.pad_before, patch.pad_after};
    ceil_mode = n.flag("ceil_mode") && auto_pad(n) < AutoPad::same_upper;
    for (size_t i = 0; i < op.kernel.size(); ++i) {
      const int64_t padding = margins ? op.kernel[i] : std::max(op.pad_before[i], op.pad_after[i]);
      check(padding <= kMostWindowPadding, "a padding of {} is too wide", padding);
    }
  }

  Value padded(Builder& b, Value x, double filler = 0) const {
    return margins ? b.pad(x, PadMode::constant, margins->before, margins->after, filler) : x;
  }
  Pool covering(Value x) const { return ceil_mode ? compose::with_ceil_mode(op, x) : op; }

  Pool op;
  std::optional<Margins> margins;
  bool ceil_mode;
};

/// ONNX numbers the elements of the whole tensor, and can take the spatial axes in column-major order.
Value as_indices(Builder& b, Value places, const Shape& shape, bool column_major) {
  if (column_major) {
    Value turned = b.scalar(DType::i64, 0);
    for (int64_t axis = shape.rank() - 1; axis >= 2; --axis) {
      turned = b.add(b.mul(turned, shape[axis]), b.mod(places, shape[axis]));
      places = b.floor_div(places, shape[axis]);
    }
    places = turned;
  }
  const Shape planes = shape.first(2).followed_by(Shape::filled(shape.rank() - 2, 1));
  return b.add(places, b.reshape(b.mul(b.iota(planes.product()), shape.from(2).product()), planes));
}

Results max_pool(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = is_float(n.input(0).dtype()) ? n.input(0) : precise(b, n.input(0));
  const Pooling pooling(n, PoolFn::max, x);
  const Pool op = pooling.covering(x);
  const Value y = b.build(op, {pooling.padded(b, x, -std::numeric_limits<double>::infinity())});
  const bool column_major = n.flag("storage_order");
  Values results{b.cast(y, n.input(0).dtype())};
  if (!n.wants(1)) return results;
  check(!pooling.margins, "indices need padding that is the same at all sizes");
  results.push_back(as_indices(b, compose::places_of_maxima(b, x, op), x.shape(), column_major));
  return results;
}

Results lp_pool(OnnxNode& n) {
  const Value x = precise(n.b, n.input(0));
  const Pooling pooling(n, PoolFn::average, x);
  const auto p = static_cast<double>(n.integer("p", 2));
  return n.b.cast(compose::lp_pool(n.b, pooling.padded(n.b, x), pooling.covering(x), p), n.input(0).dtype());
}

Results max_unpool(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Patch patch = patch_of(n, n.integers("kernel_shape"));
  check(x.shape().size() == patch.kernel.size() + 2, "the window does not fit {}", x.type());
  Shape shape = x.shape();
  for (size_t i = 0; i < patch.kernel.size(); ++i)
    shape[i + 2] = (shape[i + 2] - 1) * patch.strides[i] + patch.kernel[i] - patch.pad_before[i] - patch.pad_after[i];
  if (n.optional_input(2)) shape = n.input_sizes(2, kAnySize);
  const Value zeros = b.full(x.dtype(), {shape.product()}, 0);
  return b.reshape(b.build(ScatterAlong{0}, {zeros, b.flatten(n.input(1)), b.flatten(x)}), shape);
}

Results columns_to_image(OnnxNode& n) {
  return compose::columns_to_image(n.b, n.input(0), n.input_sizes(1, kAnySize), patch_of(n, n.input_integers(2)));
}

constexpr OnnxOp kOps[] = {
    {"Conv", [](OnnxNode& n) -> Results { return convolve(n, n.input(0), n.input(1), n.optional_input(2)); }},
    {"ConvTranspose", conv_transpose},
    {"DeformConv", deform_conv},
    {"CausalConvWithState", causal_conv},
    {"MaxPool", max_pool},
    {"AveragePool", [](OnnxNode& n) -> Results { return average_pool(n, n.input(0)); }},
    {"LpPool", lp_pool},
    {"MaxUnpool", max_unpool},
    {"Col2Im", columns_to_image},
};

}  // namespace

Value convolve(OnnxNode& n, Value x, Value weight, Value bias) {
  Patch patch = patch_of(n, kernel_of(n, x, weight));
  if (const auto margins = apply_auto_pad(n, x, patch))
    x = n.b.pad(x, PadMode::constant, margins->before, margins->after);
  const Conv op{patch.strides, patch.dilations, patch.pad_before, patch.pad_after, n.integer("group", 1)};
  return n.b.build(op, with_bias(x, weight, bias));
}

Value average_pool(OnnxNode& n, Value x) {
  Builder& b = n.b;
  const Pooling pooling(n, n.flag("count_include_pad") ? PoolFn::average : PoolFn::average_inside, x);
  const Value y = compose::pool(b, pooling.padded(b, x), pooling.op, pooling.ceil_mode);
  if (!pooling.margins || pooling.op.fn == PoolFn::average) return y;
  const Value inside = pooling.padded(b, b.full(x.dtype(), x.shape().spliced(0, 2, {1, 1}), 1));
  return b.div(y, b.build(pooling.op, {inside}));
}

Family window_ops() { return kOps; }

}  // namespace transom::onnx
