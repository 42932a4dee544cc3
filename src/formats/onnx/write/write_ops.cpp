#include "formats/onnx/write/write_ops.h"

#include <algorithm>
#include <cmath>

#include "export/emit_table.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/write/lower_ops.h"
#include "formats/onnx/write/write_layers.h"
#include "formats/onnx/write/write_quantized.h"
#include "formats/onnx/write/write_shapes.h"
#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

using Name = Emitter::Name;
using Names = Emitter::Names;
using Ports = std::vector<Emitter::Port>;

// The opsets in which these came.
constexpr int kSoftmaxOfOneAxisSince = 13;
constexpr int kBFloat16Since = 13;
constexpr int kHalfCumSumSince = 14;
constexpr int kBFloat16RegionsSince = 16;
constexpr int kScatterSumsSince = 16;
constexpr int kLayerNormSince = 17;
constexpr int kScatterExtremesSince = 18;
constexpr int kBitwiseSince = 18;
constexpr int kWrapPaddingSince = 19;
constexpr int kGeluSince = 20;
constexpr int64_t kMostImpliedScales = 1 << 14;
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

template <class Entry, class Fn>
const Entry* entry_for(std::span<const Entry> names, Fn fn) {
  const auto found = std::ranges::find(names, fn, &Entry::fn);
  return found == names.end() ? nullptr : &*found;
}

Support except_double(const Node& node) {
  return data_dtype(node) == DType::f64 ? Support::via(DType::f32) : Support::yes();
}
Support except_bool(const Node& node) {
  return data_dtype(node) == DType::boolean ? Support::via(DType::i32) : Support::yes();
}

Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Names with(Names names, const Names& more) {
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

Attributes on_axis(int64_t axis) { return Attributes().integer("axis", axis); }

Support since(int first, int opset) {
  return opset >= first ? Support::yes() : Support::no(fmt::format("it needs opset {}", first));
}

struct Rules {
  static void emit(Emitter& out, const Node& node, const Constant& op) {
    const Name name = out.names().define(node.result());
    is_native_weight(op.value, out.opset()) ? emit_weight(out, name, op.value) : out.add_initializer(name, op.value);
  }

  static void emit(Emitter& out, const Node& node, const Sizes& op) {
    Name values = out.vector(op.values);
    if (op.dtype != DType::i64) values = out.step("Cast", {values}, Attributes().integer("to", dtype_code(op.dtype)));
    if (op.scalar) return out.emit_with_axes("Squeeze", values, {0}, out.names().define(node.result()));
    out.names().alias(node.result(), values);
  }

  static void emit(Emitter& out, const Node& node, const Iota& op) {
    const Name limit = out.names().temporary("limit");
    out.emit_with_axes("Squeeze", out.size(op.length), {0}, limit);
    out.finish(node, "Range", {out.scalar(DType::i64, 0), limit, out.scalar(DType::i64, 1)});
  }

  static void emit(Emitter& out, const Node& node, const Item& op) {
    const Name x = out.operands(node)[0];
    const Name wide = out.step("Cast", {x}, Attributes().integer("to", dtype_code(DType::i64)));
    out.define(op.size, out.step("Reshape", {wide, out.emit_constant({1})}));
    out.names().alias(node.result(), x);
  }

  static Support supports(const Node& /*node*/, const Random& op, int /*opset*/) {
    return Support::only_if(op.shape.rank() > 0, "a list of sizes cannot be empty");
  }
  static void emit(Emitter& out, const Node& node, const Random& op) {
    const std::string type = op.distribution == Distribution::normal ? "RandomNormal" : "RandomUniform";
    Attributes attributes;
    if (op.seed != Random::kNoSeed) attributes.real("seed", static_cast<double>(op.seed));
    if (op.shape.is_constant()) return out.finish(node, type, {}, attributes.integers("shape", op.shape.values()));
    out.finish(node, type + "Like", {out.step("ConstantOfShape", {out.vector(op.shape)})}, attributes);
  }

  static bool is_gelu(const Unary& op) { return op.fn == UnaryFn::gelu || op.fn == UnaryFn::gelu_tanh; }
  static Support supports(const Node& node, const Unary& op, int opset) {
    // In float16 the runtime's exponential overflows.
    if (op.fn == UnaryFn::softplus && data_dtype(node) == DType::f16) return Support::via(DType::f32);
    const UnaryName* entry = entry_for(unary_names(), op.fn);
    if (entry == nullptr && !(is_gelu(op) && opset >= kGeluSince)) return Support::no("there is no such op");
    return entry != nullptr && entry->in_double ? Support::yes() : except_double(node);
  }
  static void emit(Emitter& out, const Node& node, const Unary& op) {
    if (!is_gelu(op)) return out.finish(node, entry_for(unary_names(), op.fn)->name, out.operands(node));
    out.finish(node, "Gelu", out.operands(node),
               Attributes().text("approximate", op.fn == UnaryFn::gelu ? "none" : "tanh"));
  }

  static Support supports(const Node& node, const Binary& op, int opset) {
    if (op.fn == BinaryFn::pow && is_integer(data_dtype(node)) && opset < kIntegerExtremesSince)
      return Support::via(DType::f64);
    if (const BinaryName* entry = entry_for(binary_names(), op.fn)) {
      if (entry->name.starts_with("Bitwise") && data_dtype(node) != DType::boolean) return since(kBitwiseSince, opset);
      return entry->name_for_bool.empty() ? except_bool(node) : Support::yes();
    }
    const BinaryFn remainder = is_integer(data_dtype(node)) ? BinaryFn::mod : BinaryFn::fmod;
    return Support::only_if(op.fn == BinaryFn::div || op.fn == BinaryFn::floor_div || op.fn == remainder,
                            "there is no such op");
  }
  static void emit(Emitter& out, const Node& node, const Binary& op) {
    const Names in = out.operands(node);
    if (out.opset() < kIntegerExtremesSince && data_dtype(node) != DType::boolean) {
      if (op.fn == BinaryFn::less_equal) return out.finish(node, "Or", {out.step("Less", in), out.step("Equal", in)});
      if (is_integer(data_dtype(node)) && (op.fn == BinaryFn::min || op.fn == BinaryFn::max))
        return out.names().alias(node.result(), out.emit_binary(op.fn, in[0], in[1], false));
    }
    if (const BinaryName* entry = entry_for(binary_names(), op.fn)) {
      return out.finish(node, data_dtype(node) == DType::boolean ? entry->name_for_bool : entry->name, in);
    }
    if (op.fn == BinaryFn::div) return out.finish(node, "Div", in);
    if (op.fn == BinaryFn::floor_div)
      return out.names().alias(node.result(), out.emit_binary(op.fn, in[0], in[1], false));
    out.finish(node, "Mod", in, Attributes().integer("fmod", op.fn == BinaryFn::fmod ? 1 : 0));
  }

  static Support supports(const Node& node, const Select& /*op*/, int /*opset*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const Select& /*op*/) {
    out.finish(node, "Where", out.operands(node));
  }

  static void emit(Emitter& out, const Node& node, const Cast& op) {
    out.finish(node, "Cast", out.operands(node), Attributes().integer("to", dtype_code(op.dtype)));
  }

  static Support supports(const Node& node, const Activation& /*op*/, int /*opset*/) {
    return Support::only_if(data_dtype(node) != DType::f64, "it has no float64 form");
  }
  static void emit(Emitter& out, const Node& node, const Activation& op) {
    const Names in = out.operands(node);
    const DType dtype = data_dtype(node);
    Attributes attributes = Attributes().real("alpha", op.alpha);
    switch (op.fn) {
      case ActivationFn::clamp:
        return out.finish(node, "Clip", {in[0], out.scalar(dtype, op.alpha), out.scalar(dtype, op.beta)});
      case ActivationFn::leaky_relu: return out.finish(node, "LeakyRelu", in, attributes);
      case ActivationFn::elu: return out.finish(node, "Elu", in, attributes);
      case ActivationFn::hard_sigmoid: return out.finish(node, "HardSigmoid", in, attributes.real("beta", op.beta));
    }
  }

  /// Without `allowzero` it may take further ops, which have no bfloat16 form.
  static Support supports(const Node& node, const Reshape& /*op*/, int opset) {
    return data_dtype(node) == DType::bf16 && opset < kAllowZeroSince ? Support::via(DType::f32) : Support::yes();
  }
  static void emit(Emitter& out, const Node& node, const Reshape& op) {
    emit_reshape(out, out.operands(node)[0], node.inputs[0].type(), op.shape, out.names().define(node.result()));
  }

  static void emit(Emitter& out, const Node& node, const Transpose& op) {
    out.finish(node, "Transpose", out.operands(node), Attributes().integers("perm", op.perm));
  }

  static void emit(Emitter& out, const Node& node, const Expand& op) {
    out.finish(node, "Expand", with(out.operands(node), {out.vector(op.repeats(node.inputs[0].shape()))}));
  }

  static void emit(Emitter& out, const Node& node, const Slice& op) {
    const Shape& whole = node.inputs[0].shape();
    Shape starts;
    Shape ends;
    Ints axes;
    Ints steps;
    for (int64_t axis = 0; axis < whole.rank(); ++axis) {
      if (op.keeps(whole, axis)) continue;
      const Slice::Bounds bounds = op.python_bounds(whole, axis);
      starts.push_back(bounds.start);
      ends.push_back(bounds.stop.value_or(kEnd));
      axes.push_back(axis);
      steps.push_back(op.step[axis]);
    }
    out.finish(node, "Slice",
               {out.operands(node)[0], out.vector(starts), out.vector(ends), out.emit_constant(axes),
                out.emit_constant(steps)});
  }

  static void emit(Emitter& out, const Node& node, const Flip& op) {
    const Name backward = out.emit_constant(Ints(op.axes.size(), -1));
    out.finish(node, "Slice",
               {out.operands(node)[0], backward, out.emit_constant(Ints(op.axes.size(), -kEnd)),
                out.emit_constant(op.axes), backward});
  }

  static void emit(Emitter& out, const Node& node, const Concat& op) {
    out.finish(node, "Concat", out.operands(node), on_axis(op.axis));
  }

  static Support supports(const Node& node, const Pad& op, int opset) {
    return op.mode == PadMode::circular && opset < kWrapPaddingSince ? since(kWrapPaddingSince, opset)
                                                                     : except_bool(node);
  }
  static void emit(Emitter& out, const Node& node, const Pad& op) {
    Names in = with(out.operands(node), {out.vector(op.before.followed_by(op.after))});
    if (op.mode == PadMode::constant) in.push_back(out.scalar(data_dtype(node), op.value));
    out.finish(node, "Pad", in, Attributes().text("mode", kPadModes[static_cast<size_t>(op.mode)]));
  }

  static void emit(Emitter& out, const Node& node, const Gather& op) {
    out.finish(node, "Gather", out.operands(node), on_axis(op.axis));
  }

  static void emit(Emitter& out, const Node& node, const GatherAlong& op) {
    out.finish(node, "GatherElements", out.operands(node), on_axis(op.axis));
  }

  static Support supports(const Node& node, const ScatterAlong& op, int opset) {
    const int first = op.mode >= ScatterMode::max ? kScatterExtremesSince : kScatterSumsSince;
    if (op.mode != ScatterMode::update && opset < first && data_dtype(node) != DType::boolean)
      return since(first, opset);
    return data_dtype(node) == DType::f16 && op.mode != ScatterMode::update ? Support::via(DType::f32)
                                                                            : except_bool(node);
  }
  static void emit(Emitter& out, const Node& node, const ScatterAlong& op) {
    Attributes attributes = on_axis(op.axis);
    if (op.mode != ScatterMode::update) attributes.text("reduction", kScatterModes[static_cast<size_t>(op.mode)]);
    out.finish(node, "ScatterElements", out.operands(node), attributes);
  }

  static void emit(Emitter& out, const Node& node, const NonZero& /*op*/) {
    out.finish(node, "Transpose", {out.step("NonZero", out.operands(node))}, Attributes().integers("perm", {1, 0}));
  }

  static Support supports(const Node& node, const Reduce& op, int /*opset*/) {
    return op.fn == ReduceFn::prod ? except_double(node) : except_bool(node);
  }
  /// What ONNX Runtime's extremes do with NaN depends on where it lies, so it is looked for separately.
  static Name nan_flags(Emitter& out, const Node& node) {
    const Name is_nan = out.step("IsNaN", out.operands(node));
    return out.step("Cast", {is_nan}, Attributes().integer("to", dtype_code(data_dtype(node))));
  }
  static void finish_unless_flagged(Emitter& out, const Node& node, const Name& flags, const Ints& axes,
                                    const Name& if_flagged, const Name& otherwise) {
    const Name any = out.names().temporary("has_nan");
    out.emit_with_axes("ReduceMax", flags, axes, any);
    out.finish(node, "Where", {out.step("Less", {out.scalar(data_dtype(node), 0), any}), if_flagged, otherwise});
  }

  /// As a pooling, it stays in the layout that runtimes choose for the convolutions around it.
  static bool averages_images(const Value x, const Reduce& op) {
    return op.fn == ReduceFn::mean && x.rank() == 4 && op.axes == Ints{2, 3} && x.dtype() == DType::f32 &&
           std::ranges::all_of(x.shape(), [](const Dim& size) { return proves(less(0, size)); });
  }

  static void emit(Emitter& out, const Node& node, const Reduce& op) {
    if (averages_images(node.inputs[0], op)) return out.finish(node, "GlobalAveragePool", out.operands(node));
    const bool orders_floats = (op.fn == ReduceFn::max || op.fn == ReduceFn::min) && is_float(data_dtype(node));
    const Name reduced = orders_floats ? out.names().temporary("extreme") : out.names().define(node.result());
    out.emit_with_axes(kReduceNames[static_cast<size_t>(op.fn)], out.operands(node)[0], op.axes, reduced);
    if (!orders_floats) return;
    const Name flags = nan_flags(out, node);
    finish_unless_flagged(out, node, flags, op.axes, out.scalar(data_dtype(node), std::nan("")), reduced);
  }

  static Support supports(const Node& node, const ArgExtreme& /*op*/, int /*opset*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const ArgExtreme& op) {
    const std::string_view type = op.largest ? "ArgMax" : "ArgMin";
    if (!is_float(data_dtype(node))) return out.finish(node, type, out.operands(node), on_axis(op.axis));
    const Name place = out.step(type, out.operands(node), on_axis(op.axis));
    const Name flags = nan_flags(out, node);
    finish_unless_flagged(out, node, flags, {op.axis}, out.step("ArgMax", {flags}, on_axis(op.axis)), place);
  }

  static Support supports(const Node& node, const CumSum& /*op*/, int opset) {
    return data_dtype(node) == DType::f16 && opset < kHalfCumSumSince ? Support::via(DType::f32) : Support::yes();
  }
  static void emit(Emitter& out, const Node& node, const CumSum& op) {
    out.finish(node, "CumSum", with(out.operands(node), {out.scalar(DType::i64, static_cast<double>(op.axis))}));
  }

  static Support supports(const Node& node, const ArgSort& /*op*/, int /*opset*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const ArgSort& op) {
    const Names in = with(out.operands(node), {out.size(op.count)});
    out.emit_node("TopK", in, {out.names().temporary("values"), out.names().define(node.result())},
                  on_axis(op.axis).integer("largest", op.descending ? 1 : 0));
  }

  static Support supports(const Node& /*node*/, const MatMul& op, int /*opset*/) {
    return Support::only_if(!op.transpose_a && !op.transpose_b, "MatMul does not transpose");
  }
  static void emit(Emitter& out, const Node& node, const MatMul& /*op*/) {
    out.finish(node, "MatMul", out.operands(node));
  }

  static Support supports(const Node& node, const Linear& /*op*/, int /*opset*/) {
    return Support::only_if(node.inputs[0].rank() == 2 && is_float(data_dtype(node)), "Gemm takes float matrices");
  }
  static void emit(Emitter& out, const Node& node, const Linear& /*op*/) {
    out.finish(node, "Gemm", out.operands(node), Attributes().integer("transB", 1));
  }

  template <class Windowed>
  static Attributes window(const Windowed& op, const Ints& pad_after) {
    return Attributes().integers("strides", op.strides).integers("pads", joined(op.pad_before, pad_after));
  }

  static Support supports(const Node& node, const Conv& /*op*/, int /*opset*/) { return except_double(node); }
  static void emit(Emitter& out, const Node& node, const Conv& op) {
    out.finish(node, "Conv", out.operands(node),
               window(op, op.pad_after).integers("dilations", op.dilations).integer("group", op.groups));
  }

  static Support supports(const Node& node, const ConvTranspose& op, int /*opset*/) {
    for (size_t i = 0; i < op.strides.size(); ++i) {
      if (-op.pad_after[i] >= op.strides[i]) return Support::no("output_padding is less than the stride");
    }
    return except_double(node);
  }
  static void emit(Emitter& out, const Node& node, const ConvTranspose& op) {
    Ints cut;
    Ints added;
    for (const int64_t amount : op.pad_after) {
      cut.push_back(std::max<int64_t>(amount, 0));
      added.push_back(cut.back() - amount);
    }
    out.finish(node, "ConvTranspose", out.operands(node),
               window(op, cut)
                   .integers("output_padding", added)
                   .integers("dilations", op.dilations)
                   .integer("group", op.groups));
  }

  static Support supports(const Node& node, const Pool& op, int /*opset*/) {
    bool plain = data_dtype(node) != DType::f64;
    for (size_t i = 0; i < op.kernel.size(); ++i) {
      plain = plain && std::max(op.pad_before[i], op.pad_after[i]) < op.kernel[i] &&
              (op.fn == PoolFn::max || op.dilations[i] == 1);
    }
    return Support::only_if(plain, "its padding, dilation or type is not supported");
  }
  static void emit(Emitter& out, const Node& node, const Pool& op) {
    Attributes attributes = window(op, op.pad_after).integers("kernel_shape", op.kernel);
    if (op.fn == PoolFn::max)
      return out.finish(node, "MaxPool", out.operands(node), attributes.integers("dilations", op.dilations));
    out.finish(node, "AveragePool", out.operands(node),
               attributes.integer("count_include_pad", op.fn == PoolFn::average ? 1 : 0));
  }

  static void emit(Emitter& out, const Node& node, const BatchNorm& op) {
    const Names in = out.operands(node);
    out.finish(node, "BatchNormalization", {in[0], in[3], in[4], in[1], in[2]},
               Attributes().real("epsilon", op.epsilon));
  }

  static Support supports(const Node& node, const LayerNorm& op, int opset) {
    // The squares of its parts would overflow in half precision.
    if (opset < kLayerNormSince)
      return data_dtype(node) == DType::f16 ? Support::via(DType::f32) : since(kLayerNormSince, opset);
    const Dim width = node.inputs[0].shape().from(op.axis).product();
    const bool has_scale = node.inputs.size() == 3 || (width.is_constant() && width.value() <= kMostImpliedScales);
    return Support::only_if(has_scale && data_dtype(node) != DType::f64, "it needs a scale, and computes in float32");
  }
  static void emit(Emitter& out, const Node& node, const LayerNorm& op) {
    Names in = out.operands(node);
    if (in.size() == 1) {
      const Ints shape = node.inputs[0].shape().from(op.axis).values();
      in.push_back(out.literal(integer_tensor(data_dtype(node), shape, Ints(element_count(shape), 1))));
    }
    out.finish(node, "LayerNormalization", in, on_axis(op.axis).real("epsilon", op.epsilon));
  }

  static Support supports(const Node& node, const InstanceNorm& /*op*/, int /*opset*/) {
    return Support::only_if(data_dtype(node) != DType::f64, "it has no float64 form");
  }
  static void emit(Emitter& out, const Node& node, const InstanceNorm& op) {
    out.finish(node, "InstanceNormalization", out.operands(node), Attributes().real("epsilon", op.epsilon));
  }

  static void emit(Emitter& out, const Node& node, const Softmax& op) {
    const int last = node.inputs[0].rank() - 1;
    if (op.axis == last || out.opset() >= kSoftmaxOfOneAxisSince)
      return out.finish(node, "Softmax", out.operands(node), on_axis(op.axis));
    Ints swapped = axis_range(0, last + 1);
    std::swap(swapped[op.axis], swapped[last]);
    const Attributes swap = Attributes().integers("perm", swapped);
    out.finish(node, "Transpose",
               {out.step("Softmax", {out.step("Transpose", out.operands(node), swap)}, on_axis(last))}, swap);
  }

  static Names results_of(Emitter& out, const Node& node) {
    Names names;
    for (const Value result : node.results()) names.push_back(out.names().define(result));
    return names;
  }

  static Attributes branches(Emitter& out, FunctionRef<Ports()> when_true, FunctionRef<Ports()> when_false) {
    Attributes attributes = Attributes().graph("then_branch", out.subgraph({}, when_true));
    return attributes.graph("else_branch", out.subgraph({}, when_false));
  }

  static void emit(Emitter& out, const Node& node, const If& /*op*/) {
    const Attributes attributes = branches(
        out, [&] { return out.emit_region(*node.regions[0], {}); },
        [&] { return out.emit_region(*node.regions[1], {}); });
    out.emit_node("If", out.operands(node), results_of(out, node), attributes);
  }

  /// A Loop tests after its step. So each round tests first, and steps inside an If.
  static void emit(Emitter& out, const Node& node, const While& /*op*/) {
    Ports carried;
    Names names;
    for (const Type& type : node.types) carried.push_back({names.emplace_back(out.names().temporary("carried")), type});
    Ports inputs{{out.names().temporary("round"), {DType::i64, {}}},
                 {out.names().temporary("running"), {DType::boolean, {}}}};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const ProtoWriter body = out.subgraph(inputs, [&] {
      Ports results = out.emit_region(*node.regions[0], names);  // This also shows the sizes that vary.
      Names next;
      for (const Type& type : node.types) results.push_back({next.emplace_back(out.names().temporary("next")), type});
      out.emit_node("If", {results[0].name}, next,
                    branches(
                        out, [&] { return out.emit_region(*node.regions[1], names); }, [&] { return carried; }));
      return results;
    });
    out.emit_node("Loop", with({"", out.scalar(DType::boolean, 1)}, out.operands(node)), results_of(out, node),
                  Attributes().graph("body", body));
  }
};

const EmitTable<Emitter>& table_for(const Node& node) {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, Constant, Sizes, Iota, Item, Random, Unary, Binary, Select, Cast, Activation,
                             Reshape, Transpose, Expand, Slice, Flip, Concat, Pad, Gather, GatherAlong, ScatterAlong,
                             NonZero, Reduce, ArgExtreme, CumSum, ArgSort, MatMul, Linear, Conv, ConvTranspose, Pool,
                             BatchNorm, LayerNorm, InstanceNorm, Softmax, If, While>();
  if (quantized_rules().has(node)) return quantized_rules();
  return layer_rules().has(node) ? layer_rules() : rows;
}

}  // namespace

Support supports_op(const Node& node, int opset) {
  const Op& op = node.op;
  const bool takes_any_type = node.inputs.empty() || !node.regions.empty() || op.as<Cast>() || op.as<Reshape>() ||
                              op.as<Gather>() || op.as<Item>();
  const DType dtype = data_dtype(node);
  const bool has_bfloat16 = dtype == DType::bf16 || node.types[0].dtype == DType::bf16;
  if (takes_any_type && has_bfloat16 && opset < kBFloat16Since) return since(kBFloat16Since, opset);
  if (!node.regions.empty() && std::ranges::count(node.types, DType::bf16, &Type::dtype) > 0)
    return since(kBFloat16RegionsSince, opset);
  if (!takes_any_type && dtype == DType::bf16) return Support::via(DType::f32);
  if (!takes_any_type && is_integer(dtype) && byte_width(dtype) < 4) return Support::via(DType::i32);
  if (!takes_any_type && is_unsigned(dtype)) return Support::via(DType::i64);
  if (meets_runtime_fault(node)) return Support::no("ONNX Runtime fails on it");
  return table_for(node).supports(node, opset);
}

void emit_op(Emitter& out, const Node& node) { table_for(node).emit(out, node); }

}  // namespace transom::onnx
