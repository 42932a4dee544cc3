#include "formats/coreml/network/write_layers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "export/empty_tensors.h"
#include "formats/coreml/common/forms.h"
#include "formats/coreml/network/write_weighted.h"
#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::coreml::nn {
namespace {

using Name = Emitter::Name;

/// The codes of the layer `unary`.
enum UnaryType : uint8_t { kSqrt = 0, kPower = 3, kExp = 4, kLog = 5, kAbs = 6 };

Record activation(const Record& function) { return Record("activation").message(function); }
Record unary(UnaryType type) { return Record("unary").integer("type", type).real("scale", 1); }

/// Not `round`, whose ties vary, `softplus`, which fails on the Neural Engine, or `rsqrt`, which adds an epsilon.
std::optional<Record> unary_layer(UnaryFn fn) {
  using enum UnaryFn;
  constexpr UnaryFn kNamedAlike[] = {sign, floor, ceil, sin,   cos,   tan,   asin, acos,
                                     atan, sinh,  cosh, asinh, acosh, atanh, erf};
  if (std::ranges::count(kNamedAlike, fn) > 0) return Record(enum_names<UnaryFn>()[static_cast<size_t>(fn)]);
  switch (fn) {
    case neg: return activation(Record("linear").real("alpha", -1));
    case abs: return unary(kAbs);
    case sqrt: return unary(kSqrt);
    case exp: return unary(kExp);
    case log: return unary(kLog).real("epsilon", std::numeric_limits<float>::denorm_min());
    case tanh: return activation(Record("tanh"));
    case relu: return activation(Record("ReLU"));
    case sigmoid: return activation(Record("sigmoid"));
    case gelu: return Record("gelu");
    case gelu_tanh: return Record("gelu").integer("mode", 1);
    case logical_not: return Record("logicalNot");
    default: return std::nullopt;
  }
}

/// No blob has rank 0.
Shape blob_shape(const Shape& shape) { return shape.padded_to(1); }

/// A file does not declare its blobs' shapes, and a slice's bounds are clamped. So where the bounds alone do not show
/// that a size is fixed, this has the size, and elsewhere 0.
Ints hidden_fixed_sizes(const Slice& slice, const Shape& whole) {
  Ints sizes;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    const bool is_shown = slice.begin[axis].is_constant() && whole[axis].is_constant();
    sizes.push_back(is_shown ? 0 : slice.size[axis].constant().value_or(0));
  }
  return sizes;
}

struct Rules {
  static Support supports(const Node& /*node*/, const Constant& op, int /*version*/) {
    return Support::only_if(is_exact_as_float(op.value), "it has integers beyond 2^24, and every value is a float");
  }
  static void emit(Emitter& /*out*/, const Node& /*node*/, const Constant& /*op*/) {}

  static void emit(Emitter& out, const Node& node, const Sizes& op) {
    out.names().alias(node.result(), out.vector(op.values));
  }

  static void emit(Emitter& out, const Node& node, const Iota& op) {
    out.finish(node, Record("rangeDynamic").real("stepSizeValue", 1), {out.size(op.length)});
  }

  static Support supports(const Node& /*node*/, const Random& op, int /*version*/) {
    return Support::only_if(op.shape.rank() > 0, "a blob has an axis at least");
  }
  static void emit(Emitter& out, const Node& node, const Random& op) {
    const bool is_normal = op.distribution == Distribution::normal;
    const bool is_fixed = op.shape.is_constant();
    Record layer(is_normal ? (is_fixed ? "randomNormalStatic" : "randomNormalDynamic")
                           : (is_fixed ? "randomUniformStatic" : "randomUniformDynamic"));
    layer.integer("seed", op.seed).real(is_normal ? "stdDev" : "maxVal", 1);
    if (is_fixed) return out.finish(node, layer.integers("outputShape", op.shape.values()));
    out.finish(node, layer, {out.vector(op.shape)});
  }

  static void emit(Emitter& out, const Node& node, const Item& op) {
    const Name x = out.blob(node.inputs[0]);
    out.define(op.size,
               node.inputs[0].rank() <= 1 ? x : out.step(Record("reshapeStatic").integers("targetShape", {1}), {x}));
    out.names().alias(node.result(), x);
  }

  static Support supports(const Node& /*node*/, const Unary& op, int /*version*/) {
    return Support::only_if(unary_layer(op.fn).has_value(), "there is no such layer");
  }
  static void emit(Emitter& out, const Node& node, const Unary& op) {
    const Record layer = unary_layer(op.fn).value_or(Record("copy"));
    if (op.fn != UnaryFn::log) return out.finish(node, layer);
    // The epsilon cannot be 0, and even the smallest one makes the logarithm of 0 finite.
    const Name x = out.blob(node.inputs[0]);
    const Name is_zero = out.step(Record("equal"), {x});
    const Name lowest = out.literal(tensor_of(DType::f32, {1}, {-HUGE_VAL}));
    out.finish(node, Record("whereBroadcastable"), {is_zero, lowest, out.step(layer, {x})});
  }

  static Support supports(const Node& node, const Binary& op, int /*version*/) {
    const std::string_view kind = binary_layer(op.fn);
    if (kind.starts_with("logical"))
      return Support::only_if(data_dtype(node) == DType::boolean, "there are no bitwise layers");
    // On bools, a sum is an or, and has to come back to 0 or 1.
    if (node.types[0].dtype == DType::boolean && !is_comparison(op.fn)) return Support::via(DType::i32);
    if (op.fn == BinaryFn::pow && is_integer(data_dtype(node)))
      return Support::no("a power of integers is not exact in floats");
    return Support::only_if(!kind.empty(), "there is no such layer");
  }
  static void emit(Emitter& out, const Node& node, const Binary& op) {
    const std::optional<double> number = scalar_of(node.inputs[1]);
    const bool takes_number = number && std::isfinite(*number) && node.inputs[0].rank() == node.types[0].rank();
    if (!takes_number || (op.fn != BinaryFn::add && op.fn != BinaryFn::mul && op.fn != BinaryFn::pow))
      return out.finish(node, Record(binary_layer(op.fn)));
    Record layer = op.fn == BinaryFn::pow ? unary(kPower) : Record(op.fn == BinaryFn::add ? "add" : "multiply");
    out.finish(node, layer.real("alpha", *number), {out.blob(node.inputs[0])});
  }

  static void emit(Emitter& out, const Node& node, const Select& /*op*/) {
    out.finish(node, Record("whereBroadcastable"));
  }

  /// Every blob is a float, so a cast only changes values.
  static void emit(Emitter& out, const Node& node, const Cast& op) {
    const Name x = out.blob(node.inputs[0]);
    if (op.dtype == DType::boolean) return out.finish(node, Record("notEqual"));
    if (!is_integer(op.dtype) || !is_float(data_dtype(node))) return out.names().alias(node.result(), x);
    out.finish(node, Record("whereBroadcastable"),
               {out.step(Record("greaterThan"), {x}), out.step(Record("floor"), {x}), out.step(Record("ceil"), {x})});
  }

  static void emit(Emitter& out, const Node& node, const Activation& op) {
    if (op.fn == ActivationFn::clamp)
      return out.finish(node, Record("clip").real("minVal", op.alpha).real("maxVal", op.beta));
    Record function(op.fn == ActivationFn::leaky_relu ? "leakyReLU"
                    : op.fn == ActivationFn::elu      ? "ELU"
                                                      : "sigmoidHard");
    function.real("alpha", op.alpha);
    out.finish(node, activation(op.fn == ActivationFn::hard_sigmoid ? function.real("beta", op.beta) : function));
  }
  static Support supports(const Node& /*node*/, const Activation& op, int /*version*/) {
    return Support::only_if(op.fn != ActivationFn::clamp || op.alpha < op.beta, "the bounds of clip must differ");
  }

  static void emit(Emitter& out, const Node& node, const Reshape& op) {
    const Name x = out.blob(node.inputs[0]);
    const Shape from = blob_shape(node.inputs[0].shape());
    Shape to = blob_shape(op.shape);
    if (from == to) return out.names().alias(node.result(), x);
    if (const auto added = added_unit_axes(from, to))
      return out.finish(node, Record("expandDims").integers("axes", *added));
    if (const auto dropped = added_unit_axes(to, from))
      return out.finish(node, Record("squeeze").integers("axes", *dropped));
    // The device infers the only size that varies, or else the one that a float is least able to hold.
    const auto greatest =
        std::ranges::max_element(to, {}, [](const Dim& size) { return size.is_constant() ? 0 : size.range().highest; });
    if (!greatest->is_constant() &&
        (to.without(greatest - to.begin()).is_constant() || greatest->range().highest > kLargestInteger))
      *greatest = -1;
    if (to.is_constant()) return out.finish(node, Record("reshapeStatic").integers("targetShape", to.values()));
    out.finish(node, Record("reshapeDynamic"), {x, out.vector(to)});
  }

  static void emit(Emitter& out, const Node& node, const Transpose& op) {
    out.finish(node, Record("transpose").integers("axes", op.perm));
  }

  static void emit(Emitter& out, const Node& node, const Expand& op) {
    if (const std::optional<double> number = scalar_of(node.inputs[0])) {
      if (!op.shape.is_constant())
        return out.finish(node, Record("fillDynamic").real("value", *number), {out.vector(op.shape)});
      return out.finish(node, Record("fillStatic").real("value", *number).integers("targetShape", op.shape.values()),
                        {});
    }
    const Shape repeats = op.repeats(node.inputs[0].shape());
    if (repeats.is_constant()) return out.finish(node, Record("tile").integers("reps", repeats.values()));
    out.finish(node, Record("broadcastToDynamic"), {out.blob(node.inputs[0]), out.vector(op.shape)});
  }

  static void emit(Emitter& out, const Node& node, const Slice& op) {
    const auto [begin, end, from_start, to_end] = MaskedBounds(op, node.inputs[0].shape());
    const bool is_static = begin.is_constant() && end.is_constant();
    Record layer(is_static ? "sliceStatic" : "sliceDynamic");
    layer.integers("beginMasks", from_start).integers("endMasks", to_end).integers("strides", op.step);
    layer.integers("endIds", is_static ? end.values() : Ints(end.size(), 0));
    Emitter::Names inputs{out.blob(node.inputs[0])};
    if (is_static) {
      layer.integers("beginIds", begin.values());
    } else {
      inputs.insert(inputs.end(), {out.vector(begin), out.vector(end)});
    }
    const Ints pinned = hidden_fixed_sizes(op, node.inputs[0].shape());
    if (pinned == Ints(pinned.size(), 0)) return out.finish(node, layer, inputs);
    out.finish(node, Record("rankPreservingReshape").integers("targetShape", pinned), {out.step(layer, inputs)});
    out.declare_rank(node.types[0].rank());  // Apple's validator refuses this one layer without.
  }

  static void emit(Emitter& out, const Node& node, const Flip& op) {
    Ints marks(node.types[0].rank(), 0);
    for (const int64_t axis : op.axes) marks[axis] = 1;
    out.finish(node, Record("reverse").integers("reverseDim", marks));
  }

  static void emit(Emitter& out, const Node& node, const Concat& op) {
    out.finish(node, Record("concatND").integer("axis", op.axis));
  }

  /// The amounts are constants no wider than their axes, and the layer needs a mode.
  static Support supports(const Node& node, const Pad& op, int /*version*/) {
    const bool safe =
        is_safe_padding(op, node.inputs[0].shape()) && (op.mode == PadMode::constant || op.before.rank() >= 2);
    return Support::only_if(safe, "this padding is not safe on a device");
  }
  static void emit(Emitter& out, const Node& node, const Pad& op) {
    const int rank = op.before.rank();
    if (op.mode != PadMode::constant) {
      const Record amounts = borders(op.before.from(rank - 2).values(), op.after.from(rank - 2).values());
      return out.finish(node, Record("padding")
                                  .message(Record(op.mode == PadMode::reflect ? "reflection" : "replication"))
                                  .message(amounts));
    }
    const Ints amounts = in_pairs(op.before.values(), op.after.values());
    out.finish(node, Record("constantPad").real("value", op.value).integers("padAmounts", amounts));
  }

  /// An index without axes has one all the same, which stays in the result.
  static void emit(Emitter& out, const Node& node, const Gather& op) {
    const Record layer = Record("gather").integer("axis", op.axis);
    if (node.inputs[1].rank() > 0 || node.types[0].rank() == 0) return out.finish(node, layer);
    out.finish(node, Record("squeeze").integers("axes", {op.axis}), {out.step(layer, out.blobs(node.inputs))});
  }

  static void emit(Emitter& out, const Node& node, const GatherAlong& op) {
    out.finish(node, Record("gatherAlongAxis").integer("axis", op.axis));
  }

  static Support supports(const Node& node, const ScatterAlong& op, int /*version*/) {
    return data_dtype(node) == DType::boolean && op.mode == ScatterMode::add ? Support::via(DType::i32)
                                                                             : Support::yes();
  }
  static void emit(Emitter& out, const Node& node, const ScatterAlong& op) {
    constexpr int64_t kModeCodes[] = {0, 1, 3, 5, 6};
    out.finish(
        node,
        Record("scatterAlongAxis").integer("axis", op.axis).integer("mode", kModeCodes[static_cast<size_t>(op.mode)]));
  }

  static void emit(Emitter& out, const Node& node, const NonZero& /*op*/) { out.finish(node, Record("whereNonZero")); }

  static void emit(Emitter& out, const Node& node, const Reduce& op) {
    constexpr std::string_view kKinds[] = {"reduceSum", "reduceMean", "reduceProd", "reduceMax", "reduceMin"};
    out.finish(node, Record(kKinds[static_cast<size_t>(op.fn)]).integers("axes", op.axes).flag("keepDims", true));
  }

  static void emit(Emitter& out, const Node& node, const ArgExtreme& op) {
    out.finish(node, Record(op.largest ? "argMax" : "argMin").integer("axis", op.axis));
  }

  static Support supports(const Node& /*node*/, const CumSum& /*op*/, int version) { return since_ios14(version); }
  static void emit(Emitter& out, const Node& node, const CumSum& op) {
    out.finish(node, Record("cumSum").integer("axis", op.axis));
  }

  static Support supports(const Node& node, const ArgSort& op, int version) {
    if (op.count.is_constant()) return Support::yes();
    return op.count == node.inputs[0].dim(op.axis) ? since_ios14(version) : Support::no("topK needs a constant count");
  }
  static void emit(Emitter& out, const Node& node, const ArgSort& op) {
    if (!op.count.is_constant())
      return out.finish(node, Record("argSort").integer("axis", op.axis).flag("descending", op.descending));
    out.add_layer(
        Record("topK").integer("axis", op.axis).integer("K", op.count.value()).flag("useBottomK", !op.descending),
        out.blobs(node.inputs), {out.names().temporary("values"), out.names().define(node.result())});
  }

  /// Only `copy` layers may write a blob twice, so results are made by them, under names that no other value has.
  static Emitter::Names result_blobs(Emitter& out, const Node& node) {
    Emitter::Names names;
    for (const Value result : node.results())
      out.names().alias(result, names.emplace_back(out.names().temporary(node.op.name())));
    return names;
  }

  static void emit(Emitter& out, const Node& node, const If& /*op*/) {
    const Emitter::Names results = result_blobs(out, node);
    Record layer("branch");
    layer.message(out.nested_network("ifBranch", *node.regions[0], {}, results));
    layer.message(out.nested_network("elseBranch", *node.regions[1], {}, results));
    out.add_layer(layer, out.blobs(node.inputs), {});
  }

  static void emit(Emitter& out, const Node& node, const While& /*op*/) {
    const Emitter::Names carried = result_blobs(out, node);
    for (size_t i = 0; i < carried.size(); ++i) out.copy(out.blob(node.inputs[i]), carried[i]);
    const Name condition = out.names().temporary("condition");
    Record layer("loop");
    layer.text("conditionVar", condition)
        .message(out.nested_network("conditionNetwork", *node.regions[0], carried, {condition}));
    out.add_layer(layer.message(out.nested_network("bodyNetwork", *node.regions[1], carried, carried)), {}, {});
  }
};

const EmitTable<Emitter>& table_for(const Node& node) {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, Constant, Sizes, Iota, Item, Random, Unary, Binary, Select, Cast, Activation,
                             Reshape, Transpose, Expand, Slice, Flip, Concat, Pad, Gather, GatherAlong, ScatterAlong,
                             NonZero, Reduce, ArgExtreme, CumSum, ArgSort, If, While>();
  return rows.has(node) ? rows : weighted_table();
}

/// Whether the result is of a narrow integer type, and may have left its range.
bool may_wrap(const Node& node) {
  if (node.inputs.empty() || !node.regions.empty() || only_moves_data(node.op)) return false;
  return is_integer(node.types[0].dtype) && byte_width(node.types[0].dtype) < 4;
}

void wrap_small_integer(Emitter& out, Value value) {
  const auto [lowest, highest] = integer_limits(value.dtype());
  const auto apply = [&](BinaryFn fn, const Name& x, int64_t y) {
    return out.step(Record(binary_layer(fn)), {x, out.emit_constant({y})});
  };
  const Name x = out.blob(value);
  const Name turns = apply(BinaryFn::floor_div, apply(BinaryFn::sub, x, lowest), highest - lowest + 1);
  out.names().alias(value,
                    out.step(Record("subtractBroadcastable"), {x, apply(BinaryFn::mul, turns, highest - lowest + 1)}));
}

}  // namespace

Support supports_layer(const Node& node, int version) {
  const auto is_empty = [](const Type& type) { return std::ranges::count(type.shape, Dim(0)) > 0; };
  if (std::ranges::any_of(node.types, is_empty) || passes_empty_tensor(node))
    return Support::no("there are no empty tensors");
  return table_for(node).supports(node, version);
}

void emit_layer(Emitter& out, const Node& node) {
  if (!may_wrap(node)) return table_for(node).emit(out, node);
  out.names().alias(node.result(), out.names().temporary(node.op.name()));
  table_for(node).emit(out, node);
  wrap_small_integer(out, node.result());
}

/// Not `modBroadcastable`, whose sign depends on the backend.
std::string_view binary_layer(BinaryFn fn) {
  switch (fn) {
    case BinaryFn::add: return "addBroadcastable";
    case BinaryFn::sub: return "subtractBroadcastable";
    case BinaryFn::mul: return "multiplyBroadcastable";
    case BinaryFn::div: return "divideBroadcastable";
    case BinaryFn::floor_div: return "floorDivBroadcastable";
    case BinaryFn::pow: return "powBroadcastable";
    case BinaryFn::min: return "minBroadcastable";
    case BinaryFn::max: return "maxBroadcastable";
    case BinaryFn::equal: return "equal";
    case BinaryFn::not_equal: return "notEqual";
    case BinaryFn::less: return "lessThan";
    case BinaryFn::less_equal: return "lessEqual";
    case BinaryFn::bit_and: return "logicalAnd";
    case BinaryFn::bit_or: return "logicalOr";
    case BinaryFn::bit_xor: return "logicalXor";
    default: return {};
  }
}

bool is_exact_as_float(const Tensor& tensor) {
  return !is_integer(tensor.dtype()) ||
         std::ranges::all_of(to_doubles(tensor), [](double x) { return std::abs(x) <= kLargestInteger; });
}

}  // namespace transom::coreml::nn
