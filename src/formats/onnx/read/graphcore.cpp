// The domain ai.graphcore, which PopART's builder writes. Its norms are beside ONNX's own.

#include <algorithm>
#include <limits>

#include "compose/indexing.h"
#include "compose/losses.h"
#include "compose/search.h"
#include "compose/training.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

using compose::Reduction;

Results as_in_onnx(OnnxNode& n) { return find_reader(n.type())(n); }

template <UnaryFn kFn>
Results unary(OnnxNode& n) {
  return n.b.unary(kFn, n.input(0));
}

template <BinaryFn kFn>
Results binary(OnnxNode& n) {
  return n.b.binary(kFn, n.input(0), n.input(1));
}

/// An input times an attribute, or else times a further input.
Value scaled(OnnxNode& n, size_t input, std::string_view attribute, Value factor = {}) {
  const Value x = n.input(input);
  const double fixed = n.real(attribute, 1);
  check(!factor || fixed == 1, "{} is given both as an attribute and as an input", attribute);
  const Value wide = is_float(x.dtype()) ? precise(n.b, x) : n.b.cast(x, DType::f64);
  return n.b.cast(factor ? n.b.mul(wide, n.b.cast(factor, wide.dtype())) : n.b.mul(wide, fixed), x.dtype());
}

Results scaled_add(OnnxNode& n) {
  return n.b.add(scaled(n, 0, "scale0", n.optional_input(2)), scaled(n, 1, "scale1", n.optional_input(3)));
}

/// A tie goes away from zero.
Results round_outward(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Value even = b.unary(UnaryFn::round, x);
  const Value outward = b.mul(b.unary(UnaryFn::sign, x), b.unary(UnaryFn::ceil, b.abs(x)));
  return b.select(b.equal(b.abs(b.sub(x, even)), 0.5), outward, even);
}

Results bitwise_xnor(OnnxNode& n) {
  const Value x = n.input(0);
  const Value different = n.b.binary(BinaryFn::bit_xor, x, n.input(1));
  return n.b.cast(n.b.sub(-1, n.b.cast(different, DType::i64)), x.dtype());
}

Results increment_mod(OnnxNode& n) {
  check(n.has("increment") && n.has("modulus"), "needs an increment and a modulus");
  return n.b.binary(BinaryFn::fmod, n.b.add(n.input(0), n.real("increment", 0)), n.real("modulus", 0));
}

Results subsample(OnnxNode& n) {
  Value x = n.input(0);
  const Ints strides = n.integers("strides");
  check(std::ssize(strides) <= x.rank(), "has {} strides for {}", strides.size(), x.type());
  for (int64_t axis = 0; axis < std::ssize(strides); ++axis) {
    check(strides[axis] > 0, "a stride must be positive, not {}", strides[axis]);
    x = n.b.python_slice(x, axis, std::nullopt, std::nullopt, strides[axis]);
  }
  return x;
}

/// A gather for each entry of the first axis, which the data and the indices share.
Results grouped_gather(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const Value indices = b.wrap_indices(n.input(1), x.dim(axis));
  const int64_t groups = n.integer("group_size", 1);
  if (groups == 1) return b.gather(x, indices, axis);
  check(axis > 0 && indices.rank() > 0, "the groups need the first axis of the data and of the indices");
  b.unify(x.dim(0), groups);
  const Shape each = indices.shape().from(1);
  const Value placed = b.reshape(indices, Shape::filled(x.rank(), 1).with(0, groups).with(axis, each.product()));
  const Value picked = b.build(GatherAlong{axis}, {x, b.expand(placed, x.shape().with(axis, each.product()))});
  return b.reshape(picked, x.shape().spliced(axis, 1, each));
}

Results init(OnnxNode& n) {
  n.ignore("init_type");  // Zeros serve for contents that are left open, too.
  n.ignore("batch_axis");
  const Ints shape = n.integers("shape");
  check(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "a size is negative");
  return n.b.full(dtype_of(n.integer("data_type")), Shape::of(shape), 0);
}

/// A size of 0 is that of the same axis of the input.
Results reshape(OnnxNode& n) {
  const Value x = n.input(0);
  Shape shape = Shape::of(n.integers("shape"));
  for (int axis = 0; axis < std::min(shape.rank(), x.rank()); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.dim(axis);
  }
  return n.b.reshape_inferring(x, shape);
}

/// Three channels, which are the last axis, become four.
Results normalize_image(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = b.mul(b.cast(n.input(0), DType::f32), n.real("scale", 1));
  check(x.rank() > 0 && x.dim(-1) == 3, "needs three channels on the last axis, got {}", x.type());
  const Value y = b.mul(b.sub(x, precise(b, n.input(1))), precise(b, n.input(2)));
  return b.cast(b.pad_axis(y, x.rank() - 1, 0, 1), n.input(1).dtype());
}

/// One convolution of the several. Its input may be spread out with zeros, and its output padded or cut.
Results multi_conv(OnnxNode& n) {
  Builder& b = n.b;
  Value x = n.input(0);
  const int64_t spatial = x.rank() - 2;
  check(spatial > 0, "needs images, got {}", x.type());
  const Ints gaps = n.integers("inDilations", Ints(spatial, 1));
  const Shape margins = Shape::of(n.integers("outPads", Ints(2 * spatial, 0)));
  check(std::ssize(gaps) == spatial && margins.rank() == 2 * spatial, "inDilations or outPads does not fit {}",
        x.type());
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const int64_t gap = gaps[axis - 2];
    check(gap > 0 && gap <= kMostWindowPadding, "an input cannot be dilated by {}", gap);
    const Value spread = b.pad_axis(b.unsqueeze(x, axis + 1), axis + 1, 0, gap - 1);
    x = b.slice(b.reshape(spread, x.shape().with(axis, x.dim(axis) * gap)), axis, 0, (x.dim(axis) - 1) * gap + 1);
  }
  Value y = convolve(n, x, n.input(1), {});
  y = b.pad(y, PadMode::constant, Shape{0, 0}.followed_by(margins.first(spatial)),
            Shape{0, 0}.followed_by(margins.from(spatial)));
  return n.optional_input(2) ? b.add(y, b.along_axis(n.input(2), 1, y.rank())) : y;
}

// Ordering. PopART's positions are int32.

Results sort(OnnxNode& n) {
  n.ignore("stable");  // It always is.
  const Value x = n.input(0);
  const int64_t axis = n.axis(-1, x.rank());
  const Value order = compose::sorting_order(n.b, x, axis, n.flag("descending"));
  return Values{n.b.build(GatherAlong{axis}, {x, order}), n.b.cast(order, DType::i32)};
}

/// The lower median, and its position among the reduced elements.
Results median(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Ints axes = wrap_axes(n.integers("axes", axis_range(0, x.rank())), x.rank());
  Ints perm = axis_range(0, x.rank());
  std::ranges::stable_partition(perm, [&](int64_t axis) { return !std::ranges::binary_search(axes, axis); });
  const Value moved = b.transpose(x, perm);
  const int64_t last = x.rank() - std::ssize(axes);
  const Dim count = moved.shape().from(last).product();
  const Value rows = b.reshape(moved, moved.shape().first(last).followed_by({count}));
  const Value middle = b.slice(compose::sorting_order(b, rows, last), last, floor_div(count - 1, 2), 1);

  Shape kept = x.shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  const Shape shape = n.flag("keepdims", true) ? kept : moved.shape().first(last);
  return Values{b.reshape(b.build(GatherAlong{last}, {rows, middle}), shape),
                b.reshape(b.cast(middle, DType::i32), shape)};
}

Results bucketize(OnnxNode& n) {
  check(n.input(1).rank() == 1, "the boundaries must be a vector, not {}", n.input(1).type());
  return n.b.cast(compose::search_sorted(n.b, n.input(1), n.input(0), n.flag("right")), DType::i32);
}

// Windows whose start is a tensor.

/// The positions that a window covers on one axis. It wraps around the end.
struct Run {
  int64_t axis;
  Value positions;
};

std::vector<Run> window_of(OnnxNode& n) {
  Builder& b = n.b;
  n.ignore("noOverlap");  // A promise that would allow a cheaper gradient.
  const Value x = n.input(0);
  const Ints axes = n.integers("axes");
  const Ints sizes = n.integers("sizes");
  check(axes.size() == sizes.size(), "has {} axes and {} sizes", axes.size(), sizes.size());
  const Value starts = b.reshape(b.cast(n.input(1), DType::i64), {int64_t{std::ssize(axes)}});
  std::vector<Run> window;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = wrap_axis(axes[i], x.rank());
    check(sizes[i] > 0, "a size must be positive, not {}", sizes[i]);
    b.require(less_equal(sizes[i], x.dim(axis)), "the window fits the axis");
    window.push_back({axis, b.mod(b.add(b.iota(sizes[i]), b.pick(starts, 0, i)), x.dim(axis))});
  }
  return window;
}

Results dynamic_slice(OnnxNode& n) {
  Value x = n.input(0);
  for (const Run& run : window_of(n)) x = n.b.gather(x, run.positions, run.axis);
  // The third input is a buffer to write to, which only decides the shape.
  return n.optional_input(2) ? n.b.reshape(x, n.input(2).shape()) : x;
}

/// x, with what `change` makes of the part in the window.
Value with_changed(Builder& b, Value x, std::span<const Run> window, FunctionRef<Value(Value)> change) {
  if (window.empty()) return change(x);
  const auto [axis, positions] = window.front();
  const Value part = with_changed(b, b.gather(x, positions, axis), window.subspan(1), change);
  return compose::scatter_slices(b, x, positions, axis, part, ScatterMode::update);
}

Results dynamic_write(OnnxNode& n) {
  return with_changed(n.b, n.input(0), window_of(n), [&](Value part) {
    if (n.type() == "DynamicZero") return n.b.full(part.dtype(), part.shape(), 0);
    const Value given = n.b.reshape(n.input(2), part.shape());
    return n.type() == "DynamicAdd" ? n.b.add(part, given) : given;
  });
}

// Training.

Results shaped_dropout(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Shape shape = Shape::of(n.integers("shape"));
  const Value ratio = b.scalar(DType::f64, n.real("ratio", 0.5));
  check(b.broadcast(x.shape(), shape) == x.shape(), "a mask of {} does not broadcast to {}", shape, x.type());
  return compose::is_training(b) ? compose::apply_dropout(b, x, compose::dropout_mask(b, shape, ratio), ratio) : x;
}

/// The weight holds the value after the step.
Results copy_var_update(OnnxNode& n) {
  check(n.b.training() != nullptr, "only a training session can update a weight");
  const Value value = compose::detach(n.b, n.b.reshape(n.input(1), n.input(0).shape()));
  compose::update(n.b, n.input(0), value);
  return value;
}

Results l1_loss(OnnxNode& n) {
  Builder& b = n.b;
  const Value size = compose::Losses{b.abs(precise(b, n.input(0)))}.reduced(b, popart_reduction(n));
  return b.cast(b.mul(size, n.real("lambda", 1)), n.input(0).dtype());
}

/// Finite, and with a finite gradient, where a probability has underflowed.
Value log_of_probabilities(Builder& b, Value probabilities) {
  if (const auto* softmax = probabilities.produced_by<Softmax>())
    return compose::log_softmax(b, precise(b, probabilities.node().inputs[0]), softmax->axis);
  return b.log(b.max(precise(b, probabilities), std::numeric_limits<float>::min()));
}

/// The classes are the last axis.
Results nll_loss(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Value labels = n.input(1);
  check(x.rank() > 0 && labels.rank() == x.rank() - 1, "cannot pick classes of {} by {}", x.type(), labels.type());
  const Shape samples = x.shape().first(labels.rank());
  for (int axis = 0; axis < labels.rank(); ++axis)
    b.require(equal(labels.dim(axis), samples[axis]), "there is a label for each sample");

  const Value logs = n.flag("inputIsLogProbability") ? precise(b, x) : log_of_probabilities(b, x);
  const std::optional<int64_t> ignored = n.has("ignoreIndex") ? std::optional(n.integer("ignoreIndex")) : std::nullopt;
  compose::Losses losses =
      compose::negative_log_likelihood(b, b.reshape(logs, {samples.product(), x.dim(-1)}), labels, {}, ignored);
  losses.values = b.reshape(losses.values, samples);
  // If all are ignored, the mean is zero.
  if (losses.weights) losses.weights = b.max(compose::total(b, losses.weights), 1);
  return b.cast(losses.reduced(b, popart_reduction(n)), x.dtype());
}

constexpr OnnxOp kOps[] = {
    {"ai.graphcore.BitwiseAnd|ai.graphcore.BitwiseNot|ai.graphcore.BitwiseOr|ai.graphcore.BitwiseXor|"
     "ai.graphcore.DepthToSpace|ai.graphcore.Slice|ai.graphcore.Swish",
     as_in_onnx},
    {"ai.graphcore.Expm1", unary<UnaryFn::expm1>},
    {"ai.graphcore.Log1p", unary<UnaryFn::log1p>},
    {"ai.graphcore.Gelu", unary<UnaryFn::gelu_tanh>},
    {"ai.graphcore.GeluErf", unary<UnaryFn::gelu>},
    {"ai.graphcore.NearbyInt", unary<UnaryFn::round>},
    {"ai.graphcore.Round", round_outward},
    {"ai.graphcore.Atan2", binary<BinaryFn::atan2>},
    {"ai.graphcore.Fmod", binary<BinaryFn::fmod>},
    {"ai.graphcore.Remainder", binary<BinaryFn::mod>},
    {"ai.graphcore.BitwiseXnor", bitwise_xnor},
    {"ai.graphcore.IncrementMod", increment_mod},
    {"ai.graphcore.Scale", [](OnnxNode& n) -> Results { return scaled(n, 0, "scale"); }},
    {"ai.graphcore.ScaledAdd", scaled_add},

    {"ai.graphcore.Nop", [](OnnxNode& n) -> Results { return n.input(0); }},
    {"ai.graphcore.Init", init},
    {"ai.graphcore.Reshape", reshape},
    {"ai.graphcore.NormalizeImage", normalize_image},
    {"ai.graphcore.MultiConv", multi_conv},
    {"ai.graphcore.Reverse",
     [](OnnxNode& n) -> Results {
       return n.b.flip(n.input(0), wrap_axes(n.integers("dimensions"), n.input(0).rank()));
     }},
    {"ai.graphcore.Subsample", subsample},
    {"ai.graphcore.GroupedGather", grouped_gather},
    {"ai.graphcore.DynamicSlice", dynamic_slice},
    {"ai.graphcore.DynamicAdd|ai.graphcore.DynamicUpdate|ai.graphcore.DynamicZero", dynamic_write},
    {"ai.graphcore.Sort", sort},
    {"ai.graphcore.ReduceMedian", median},
    {"ai.graphcore.Bucketize", bucketize},
    {"ai.graphcore.Call", [](OnnxNode& n) -> Results { return n.subgraph("callee")(n.data_from(0)); }},

    {"ai.graphcore.Detach", [](OnnxNode& n) -> Results { return compose::detach(n.b, n.input(0)); }},
    {"ai.graphcore.CopyVarUpdate", copy_var_update},
    {"ai.graphcore.ShapedDropout", shaped_dropout},
    {"ai.graphcore.IdentityLoss",
     [](OnnxNode& n) -> Results { return compose::Losses{n.input(0)}.reduced(n.b, popart_reduction(n)); }},
    {"ai.graphcore.L1", l1_loss},
    {"ai.graphcore.Nll", nll_loss},
};

}  // namespace

Reduction popart_reduction(OnnxNode& n) {
  constexpr Reduction kReductions[] = {Reduction::mean, Reduction::sum, Reduction::none};
  return kReductions[n.choice("reduction", {"Mean", "Sum", "None"})];
}

Family graphcore_ops() { return kOps; }

}  // namespace transom::onnx
