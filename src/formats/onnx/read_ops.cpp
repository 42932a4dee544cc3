#include <algorithm>

#include "base/cast.h"
#include "formats/onnx/node.h"
#include "formats/onnx/schema.h"

namespace transom::onnx {
namespace {

constexpr Range kAnySize{0, Range::kUnbounded};

Values unary(OnnxNode& n) {
  return {n.b.unary(std::ranges::find(unary_names(), n.type(), &UnaryName::name)->fn, n.input(0))};
}

Values binary(OnnxNode& n) {
  const auto is_named = [&](const BinaryName& entry) {
    return entry.name == n.type() || entry.name_for_bool == n.type();
  };
  const BinaryFn fn = std::ranges::find_if(binary_names(), is_named)->fn;
  Value result = n.input(0);
  for (size_t i = 1; i < n.inputs().size(); ++i) {
    result = n.b.binary(fn, result, fn == BinaryFn::pow ? n.b.cast(n.input(i), result.dtype()) : n.input(i));
  }
  return {result};
}

Values divide(OnnxNode& n) {
  return {is_integer(n.input(0).dtype()) ? n.b.trunc_div(n.input(0), n.input(1)) : n.b.div(n.input(0), n.input(1))};
}

Values clip(OnnxNode& n) {
  Value x = n.input(0);
  if (n.optional_input(1)) x = n.b.max(x, n.input(1));
  return {n.optional_input(2) ? n.b.min(x, n.input(2)) : x};
}

Values activation(OnnxNode& n, ActivationFn fn, double alpha, double beta = 0) {
  return {n.b.build(Activation{fn, n.real("alpha", alpha), beta}, {n.input(0)})};
}

Values gelu(OnnxNode& n) {
  constexpr std::string_view kApproximations[] = {"none", "tanh"};
  return {n.b.unary(n.choice("approximate", kApproximations) == 0 ? UnaryFn::gelu : UnaryFn::gelu_tanh, n.input(0))};
}

Values range(OnnxNode& n) {
  const Dim start = n.input_sizes(0).at(0);
  const Dim step = n.input_sizes(2).at(0);
  return {n.b.cast(n.b.arange(start, n.input_sizes(1).at(0), step), n.input(0).dtype())};
}

Values reshape(OnnxNode& n) {
  Shape shape = n.input_sizes(1, kAnySize);
  const bool copies_zeros = n.integer("allowzero", 0) == 0;
  for (int axis = 0; copies_zeros && axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) shape[axis] = n.input(0).dim(wrap_axis(axis, n.input(0).rank()));
    n.b.require(not_equal(n.input(0).shape().product() == 0 ? 1 : shape[axis], 0), "a computed size is not zero");
  }
  return {n.b.reshape_inferring(n.input(0), shape)};
}

Values transpose(OnnxNode& n) {
  Ints reversed = axis_range(0, n.input(0).rank());
  std::ranges::reverse(reversed);
  return {n.b.transpose(n.input(0), n.integers("perm", reversed))};
}

Values slice(OnnxNode& n) {
  Value x = n.input(0);
  const Shape starts = n.input_sizes(1);
  const Shape ends = n.input_sizes(2);
  const Ints axes = n.optional_input(3) ? n.input_integers(3) : axis_range(0, starts.rank());
  const Ints steps = n.optional_input(4) ? n.input_integers(4) : Ints(starts.size(), 1);
  check(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
        "the bounds differ in length");
  for (size_t i = 0; i < axes.size(); ++i)
    x = n.b.python_slice(x, wrap_axis(axes[i], x.rank()), starts[i], ends[i], steps[i]);
  return {x};
}

Values pad(OnnxNode& n) {
  const Value x = n.input(0);
  const Shape amounts = n.input_sizes(1);
  check(!n.optional_input(3) && amounts.rank() == 2 * x.rank(), "needs two amounts for every axis");
  const auto mode = static_cast<PadMode>(n.choice("mode", kPadModes));
  return {
      n.b.pad(x, mode, amounts.first(x.rank()), amounts.from(x.rank()), n.optional_input(2) ? n.input_number(2) : 0)};
}

/// The axis and the indices of the gathers and the scatter.
std::pair<int64_t, Value> indexed(OnnxNode& n) {
  const int64_t axis = n.axis(0, n.input(0).rank());
  return {axis, n.b.wrap_indices(n.input(1), n.input(0).dim(axis))};
}

template <class T>
Values gather(OnnxNode& n) {
  const auto [axis, indices] = indexed(n);
  return {n.b.build(T{axis}, {n.input(0), indices})};
}

Values scatter(OnnxNode& n) {
  const auto [axis, indices] = indexed(n);
  return {n.b.build(ScatterAlong{axis, static_cast<ScatterMode>(n.choice("reduction", kScatterModes))},
                    {n.input(0), indices, n.input(2)})};
}

Values kept_or_dropped(OnnxNode& n, Value reduced, const Ints& axes) {
  return {n.integer("keepdims", 1) != 0 ? reduced : n.b.squeeze(reduced, axes)};
}

Values reduce(OnnxNode& n) {
  const Value x = n.input(0);
  Ints axes = n.optional_input(1) ? wrap_axes(n.input_integers(1), x.rank()) : Ints();
  if (n.integer("noop_with_empty_axes", 0) == 0 && axes.empty()) axes = axis_range(0, x.rank());
  return kept_or_dropped(
      n, n.b.reduce(static_cast<ReduceFn>(std::ranges::find(kReduceNames, n.type()) - kReduceNames), x, axes), axes);
}

Values arg_extreme(OnnxNode& n) {
  n.expect_default("select_last_index", 0);
  const int64_t axis = n.axis(0, n.input(0).rank());
  return kept_or_dropped(n, n.b.build(ArgExtreme{axis, n.type() == "ArgMax"}, {n.input(0)}), {axis});
}

Values cumsum(OnnxNode& n) {
  n.expect_default("exclusive", 0);
  n.expect_default("reverse", 0);
  return {n.b.build(CumSum{wrap_axis(n.input_integers(1).at(0), n.input(0).rank())}, {n.input(0)})};
}

Values top_k(OnnxNode& n) {
  n.integer("sorted", 1);  // A sorted result is also a valid unsorted one.
  const int64_t axis = n.axis(-1, n.input(0).rank());
  const Value places =
      n.b.build(ArgSort{axis, n.integer("largest", 1) != 0, n.input_sizes(1, kAnySize).at(0)}, {n.input(0)});
  return {n.b.build(GatherAlong{axis}, {n.input(0), places}), places};
}

Values gemm(OnnxNode& n) {
  const auto scaled = [&](Value x, double factor) { return factor == 1 ? x : n.b.mul(x, factor); };
  const Value product =
      n.b.build(MatMul{n.integer("transA", 0) != 0, n.integer("transB", 0) != 0}, {n.input(0), n.input(1)});
  const Value result = scaled(product, n.real("alpha", 1));
  const double beta = n.real("beta", 1);
  return {n.optional_input(2) ? n.b.add(result, scaled(n.input(2), beta)) : result};
}

/// Fills in the attributes that convolutions and poolings share.
template <class Windowed>
Windowed windowed(OnnxNode& n, Windowed op) {
  const int64_t spatial = std::max(n.input(0).rank() - 2, 0);
  check(n.text("auto_pad", "NOTSET") == "NOTSET", "auto_pad is not supported");
  const Ints pads = n.integers("pads", Ints(2 * spatial, 0));
  check(std::ssize(pads) == 2 * spatial, "pads has {} entries", pads.size());
  op.strides = n.integers("strides", Ints(spatial, 1));
  op.dilations = n.integers("dilations", Ints(spatial, 1));
  op.pad_before.assign(pads.begin(), pads.begin() + spatial);
  op.pad_after.assign(pads.begin() + spatial, pads.end());
  return op;
}

template <class Convolution>
Values convolution(OnnxNode& n) {
  auto op = windowed(n, Convolution{.groups = n.integer("group", 1)});
  const Shape& weight = n.input(1).shape();
  if (n.has("kernel_shape"))
    check(weight.rank() >= 2 && Shape::of(n.integers("kernel_shape", {})) == weight.from(2),
          "kernel_shape is not the weight's");
  if constexpr (std::is_same_v<Convolution, ConvTranspose>) {
    const Ints extra = n.integers("output_padding", Ints(op.pad_after.size(), 0));
    check(extra.size() == op.pad_after.size(), "output_padding has {} entries", extra.size());
    for (size_t i = 0; i < extra.size(); ++i) op.pad_after[i] = (Dim(op.pad_after[i]) - extra[i]).value();
  }
  return {n.b.build(op, n.optional_input(2) ? n.inputs() : Values{n.input(0), n.input(1)})};
}

Values pool(OnnxNode& n) {
  n.expect_default("ceil_mode", 0);
  n.expect_default("storage_order", 0);
  const PoolFn average = n.integer("count_include_pad", 0) != 0 ? PoolFn::average : PoolFn::average_inside;
  return {n.b.build(windowed(n, Pool{n.type() == "MaxPool" ? PoolFn::max : average, n.integers("kernel_shape", {})}),
                    {n.input(0)})};
}

Values resize(OnnxNode& n) {
  const Tensor* scales = constant_of(n.input(2));
  const Ints whole = scales != nullptr ? to_ints(*scales) : Ints();
  check(whole.size() == 4 && whole[0] == 1 && whole[1] == 1 &&
            std::ranges::equal(whole, to_doubles(*scales), std::equal_to<double>()) && !n.optional_input(3),
        "only whole constant scales on the last two of four axes are supported");
  const std::string_view mode = n.text("mode", "nearest");
  const std::string_view coordinates = n.text("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = n.text("nearest_mode", "round_prefer_floor");
  const bool linear = mode == "linear" && (coordinates == "half_pixel" || coordinates == "align_corners");
  check(linear || (mode == "nearest" && coordinates == "asymmetric" && rounding == "floor"),
        "{} with {} is not supported", mode, coordinates);
  return {n.b.build(Upsample{{whole[2], whole[3]}, linear, coordinates == "align_corners"}, {n.input(0)})};
}

Values batch_norm(OnnxNode& n) {
  n.expect_default("training_mode", 0);
  n.real("momentum", 0);  // It only acts in training mode.
  return {n.b.build(BatchNorm{n.real("epsilon", 1e-5)}, {n.input(0), n.input(3), n.input(4), n.input(1), n.input(2)})};
}

Values layer_norm(OnnxNode& n) {
  n.expect_default("stash_type", 1);
  const Value x = n.input(0);
  const Value shift = n.optional_input(2) ? n.input(2) : n.b.filled_constant(x.dtype(), n.input(1).shape(), 0);
  return {n.b.build(LayerNorm{n.axis(-1, x.rank()), n.real("epsilon", 1e-5)}, {x, n.input(1), shift})};
}

Values branch(OnnxNode& n) {
  return n.b.if_else(
      n.input(0), [&] { return n.run_subgraph("then_branch", {}); }, [&] { return n.run_subgraph("else_branch", {}); });
}

/// Carries the round and the condition before the loop's own values.
Values loop(OnnxNode& n) {
  Builder& b = n.b;
  Values carried = n.inputs();
  carried.resize(std::max<size_t>(carried.size(), 2));
  carried[0] = b.scalar(DType::i64, 0);
  carried[1] = b.reshape(n.input(1), {});
  const auto test = [&](const Values& now) {
    return n.optional_input(0) ? b.logical_and(now[1], b.less(now[0], n.input(0))) : now[1];
  };
  const auto step = [&](const Values& now) {
    Values next = n.run_subgraph("body", now);
    check(next.size() + 1 == now.size(), "scan outputs are not supported");
    next.insert(next.begin(), b.add(now[0], 1));
    return next;
  };
  for (size_t i = 0; i < carried.size(); ++i) check(static_cast<bool>(carried[i]), "input {} is missing", i);
  const Values results = b.while_loop(carried, test, step);
  return {results.begin() + 2, results.end()};
}

Values cast(OnnxNode& n) {
  n.integer("saturate", 1);  // It only concerns float8.
  return {n.b.cast(n.input(0), dtype_of(n.integer("to", 0)))};
}

std::map<std::string_view, OpReader> make_readers() {
  std::map<std::string_view, OpReader> readers{
      {"Constant", [](OnnxNode& n) { return Values{n.b.constant(n.tensor("value"))}; }},
      {"Identity", [](OnnxNode& n) { return Values{n.input(0)}; }},
      {"Shape", [](OnnxNode& n) { return Values{n.b.sizes(n.input(0).shape())}; }},
      {"Range", range},
      {"Cast", cast},
      {"Div", divide},
      {"Mod",
       [](OnnxNode& n) {
         return Values{n.b.binary(n.integer("fmod", 0) != 0 ? BinaryFn::fmod : BinaryFn::mod, n.input(0), n.input(1))};
       }},
      {"Where", [](OnnxNode& n) { return Values{n.b.select(n.input(0), n.input(1), n.input(2))}; }},
      {"Clip", clip},
      {"Gelu", gelu},
      {"LeakyRelu", [](OnnxNode& n) { return activation(n, ActivationFn::leaky_relu, 0.01); }},
      {"Elu", [](OnnxNode& n) { return activation(n, ActivationFn::elu, 1); }},
      {"HardSigmoid", [](OnnxNode& n) { return activation(n, ActivationFn::hard_sigmoid, 0.2, n.real("beta", 0.5)); }},
      {"Reshape", reshape},
      {"Squeeze",
       [](OnnxNode& n) { return Values{n.b.squeeze(n.input(0), wrap_axes(n.input_integers(1), n.input(0).rank()))}; }},
      {"Unsqueeze", [](OnnxNode& n) { return Values{n.b.insert_axes(n.input(0), n.input_integers(1))}; }},
      {"Transpose", transpose},
      {"Expand",
       [](OnnxNode& n) {
         return Values{n.b.expand(n.input(0), n.b.broadcast(n.input(0).shape(), n.input_sizes(1, kAnySize)))};
       }},
      {"Slice", slice},
      {"Concat", [](OnnxNode& n) { return Values{n.b.concat(n.inputs(), n.axis(0, n.input(0).rank()))}; }},
      {"Pad", pad},
      {"Gather", gather<Gather>},
      {"GatherElements", gather<GatherAlong>},
      {"ScatterElements", scatter},
      {"NonZero",
       [](OnnxNode& n) {
         return Values{n.b.transpose(n.b.nonzero(n.b.cast(n.input(0), DType::boolean)), {1, 0})};
       }},
      {"ArgMax", arg_extreme},
      {"ArgMin", arg_extreme},
      {"CumSum", cumsum},
      {"TopK", top_k},
      {"MatMul", [](OnnxNode& n) { return Values{n.b.matmul(n.input(0), n.input(1))}; }},
      {"Gemm", gemm},
      {"Conv", convolution<Conv>},
      {"ConvTranspose", convolution<ConvTranspose>},
      {"MaxPool", pool},
      {"AveragePool", pool},
      {"Resize", resize},
      {"BatchNormalization", batch_norm},
      {"LayerNormalization", layer_norm},
      {"InstanceNormalization",
       [](OnnxNode& n) { return Values{n.b.build(InstanceNorm{n.real("epsilon", 1e-5)}, n.inputs())}; }},
      {"Softmax", [](OnnxNode& n) { return Values{n.b.build(Softmax{n.axis(-1, n.input(0).rank())}, {n.input(0)})}; }},
      {"If", branch},
      {"Loop", loop},
  };
  for (const UnaryName& entry : unary_names()) readers[entry.name] = unary;
  for (const BinaryName& entry : binary_names()) {
    readers[entry.name] = binary;
    if (!entry.name_for_bool.empty()) readers[entry.name_for_bool] = binary;
  }
  for (const std::string_view name : kReduceNames) readers[name] = reduce;
  return readers;
}

}  // namespace

const std::map<std::string_view, OpReader>& op_readers() {
  static const std::map<std::string_view, OpReader> readers = make_readers();
  return readers;
}

}  // namespace transom::onnx
