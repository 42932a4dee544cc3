#include "formats/coreml/program/write/write_ops.h"

#include <algorithm>

#include "export/emit_table.h"
#include "export/empty_tensors.h"
#include "export/integer_range.h"
#include "formats/coreml/common/forms.h"
#include "formats/coreml/names.h"
#include "formats/coreml/program/write/lower_ops.h"
#include "formats/coreml/program/write/write_layers.h"
#include "formats/coreml/program/write/write_native.h"
#include "ir/builder.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

using Name = Emitter::Name;
using Call = Emitter::Call;

template <class Entry, size_t kCount, class Fn>
const Entry* entry_for(const Entry (&names)[kCount], Fn fn) {
  const Entry* found = std::ranges::find(names, fn, &Entry::fn);
  return found == std::end(names) ? nullptr : found;
}

/// Core ML cannot compare, gather or sum bools.
Support except_bool(const Node& node) {
  return data_dtype(node) == DType::boolean ? Support::via(DType::i32) : Support::yes();
}

Call& with_axis_and_indices(Emitter& out, Call& call, int64_t axis) {
  return out.version() >= kIos17 ? call.integer("axis", axis).flag("validate_indices", false)
                                 : call.integer("axis", axis);
}

/// The op that broadcasts `x` to `shape`.
Call expansion(Emitter& out, Value x, const Shape& shape) {
  if (const Tensor* element = constant_of(x); element != nullptr && element->size() == 1) {
    return out.call("fill").bind("shape", out.vector(shape)).bind("value", out.literal(element->reshaped({})));
  }
  const Type padded{x.dtype(), x.shape().padded_to(shape.rank())};
  Name name = out.names()[x];
  if (x.rank() < shape.rank())
    name = out.call("expand_dims")
               .bind("x", name)
               .integers("axes", axis_range(0, shape.rank() - x.rank()))
               .step(mil_type(padded));
  return out.call("tile").bind("x", name).bind("reps", out.vector(Expand{shape}.repeats(padded.shape)));
}

Call slice_by_index(Emitter& out, const Name& x, const Shape& whole, const Slice& op) {
  const auto [begin, end, from_start, to_end] = MaskedBounds(op, whole);
  Call call = out.call("slice_by_index");
  call.bind("x", x).bind("begin", out.vector(begin));
  call.bind("end", out.vector(end))
      .integers("stride", op.step)
      .flags("begin_mask", from_start)
      .flags("end_mask", to_end);
  return call.flags("squeeze_mask", Ints(whole.size(), 0));  // Devices have ignored it.
}

/// Whether Apple's type inference would miss a fixed size of the result of `slice_by_index`, as it does when an axis
/// or any bound varies. An op further on may need that size: `squeeze` keeps an axis that is not known to be 1.
bool hides_fixed_size(const Slice& op, const Shape& whole) {
  bool cuts_to_fixed = false;
  bool varies = false;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (op.keeps(whole, axis)) continue;
    const Slice::Bounds bounds = op.python_bounds(whole, axis);
    cuts_to_fixed |= op.size[axis].is_constant();
    varies |= !bounds.start.is_constant() || !bounds.stop.value_or(0).is_constant() ||
              (op.size[axis].is_constant() && !whole[axis].is_constant());
  }
  return cuts_to_fixed && varies;
}

struct Rules {
  static Support supports(const Node& /*node*/, const Constant& op, int /*version*/) {
    if (op.value.byte_size() >= size_t{1} << 31) return Support::no("a weight of 2 GB or more fails to load");
    return Support::only_if(fits_int32(op.value), "it has integers that do not fit in 32 bits");
  }
  static void emit(Emitter& out, const Node& node, const Constant& op) {
    out.add_constant(out.names().define(node.result()), op.value);
  }

  static void emit(Emitter& out, const Node& node, const Sizes& op) {
    if (op.scalar) return out.call("squeeze").bind("x", out.vector(op.values)).integers("axes", {0}).finish(node);
    out.names().alias(node.result(), out.vector(op.values));
  }

  static void emit(Emitter& out, const Node& node, const Iota& op) {
    const Name end =
        out.call("squeeze").bind("x", out.size(op.length)).integers("axes", {0}).step({MilDType::int32, {}});
    out.call("range_1d").integer("start", 0).bind("end", end).integer("step", 1).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Item& op) {
    out.define(op.size, out.call("reshape").operands(node, {"x"}).integers("shape", {1}).step({MilDType::int32, {1}}));
    out.names().alias(node.result(), out.names()[node.inputs[0]]);
  }

  static Support supports(const Node& /*node*/, const Random& op, int /*version*/) {
    return Support::only_if(op.shape.rank() > 0, "a list of sizes cannot be empty");
  }
  static void emit(Emitter& out, const Node& node, const Random& op) {
    const bool is_normal = op.distribution == Distribution::normal;
    Call call = out.call(node.op.name());
    call.bind("shape", out.vector(op.shape)).integer("seed", op.seed);
    call.number(is_normal ? "mean" : "low", DType::f32, 0).number(is_normal ? "stddev" : "high", DType::f32, 1);
    call.finish(node);
  }

  static Support supports(const Node& /*node*/, const Unary& op, int /*version*/) {
    return Support::only_if(entry_for(kUnaryNames, op.fn) != nullptr, "there is no such op");
  }
  static void emit(Emitter& out, const Node& node, const Unary& op) {
    const std::string_view name = entry_for(kUnaryNames, op.fn)->name;
    Call call = out.call(name);
    if (op.fn == UnaryFn::log || op.fn == UnaryFn::rsqrt)
      call.number("epsilon", data_dtype(node), 0);  // It has a default.
    if (name == "gelu") call.text("mode", op.fn == UnaryFn::gelu ? "EXACT" : "TANH_APPROXIMATION");
    call.operands(node, {"x"}).finish(node);
  }

  static Support supports(const Node& node, const Binary& op, int /*version*/) {
    const BinaryName* entry = entry_for(kBinaryNames, op.fn);
    if (entry == nullptr) return Support::no("there is no such op");
    if (entry->name.starts_with("logical_"))
      return Support::only_if(data_dtype(node) == DType::boolean, "there are no bitwise ops on integers");
    if (op.fn == BinaryFn::pow && scalar_of(node.inputs[0]) == 2)
      return Support::no("a constant base of 2 gives wrong results");
    return except_bool(node);
  }
  static void emit(Emitter& out, const Node& node, const Binary& op) {
    out.call(entry_for(kBinaryNames, op.fn)->name).operands(node, {"x", "y"}).finish(node);
  }

  /// The result has the shape of the two choices, so where only the condition is larger, one of them is repeated.
  static void emit(Emitter& out, const Node& node, const Select& /*op*/) {
    const Shape& shape = node.types[0].shape;
    const Shape first = node.inputs[1].shape().padded_to(shape.rank());
    const Shape second = node.inputs[2].shape().padded_to(shape.rank());
    bool covered = std::max(node.inputs[1].rank(), node.inputs[2].rank()) == shape.rank();
    for (int axis = 0; axis < shape.rank(); ++axis)
      covered &= shape[axis] == 1 || first[axis] != 1 || second[axis] != 1;
    Call call = out.call("select");
    call.operands(node, {"cond", "a", "b"});
    if (!covered) call.bind("a", expansion(out, node.inputs[1], shape).step(mil_type(node.types[0])));
    call.finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Cast& op) {
    if (storage_of(op.dtype) == storage_of(data_dtype(node)))
      return out.names().alias(node.result(), out.names()[node.inputs[0]]);
    const auto* entry =
        std::ranges::find(kCastNames, dtype_of(storage_of(op.dtype)), &std::pair<std::string_view, DType>::second);
    out.call("cast").operands(node, {"x"}).text("dtype", entry->first).finish(node);
  }

  /// The bounds of `clip` must differ as they are stored.
  static Support supports(const Node& node, const Activation& op, int /*version*/) {
    const auto stored = [&](double bound) {
      return to_double(tensor_of(dtype_of(storage_of(data_dtype(node))), {}, {bound}));
    };
    return Support::only_if(op.fn != ActivationFn::clamp || stored(op.alpha) < stored(op.beta),
                            "the bounds of clip must differ");
  }
  static void emit(Emitter& out, const Node& node, const Activation& op) {
    Call call = out.call(kActivationNames[static_cast<size_t>(op.fn)]);
    if (op.fn == ActivationFn::clamp || op.fn == ActivationFn::hard_sigmoid)
      call.number("beta", data_dtype(node), op.beta);
    call.number("alpha", data_dtype(node), op.alpha).operands(node, {"x"}).finish(node);
  }

  /// A computed shape keeps a model off the Neural Engine, so it is the last resort. It never holds a 0.
  static void emit(Emitter& out, const Node& node, const Reshape& op) {
    const Shape& from = node.inputs[0].shape();
    if (const auto added = added_unit_axes(from, op.shape))
      return out.call("expand_dims").operands(node, {"x"}).integers("axes", *added).finish(node);
    if (const auto dropped = added_unit_axes(op.shape, from))
      return out.call("squeeze").operands(node, {"x"}).integers("axes", *dropped).finish(node);
    const Ints fixed = mil_type(node.types[0]).shape;
    const Name shape = std::ranges::count(fixed, kUnknown) <= 1 ? out.emit_constant(fixed) : out.vector(op.shape);
    out.call("reshape").operands(node, {"x"}).bind("shape", shape).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Transpose& op) {
    out.call("transpose").operands(node, {"x"}).integers("perm", op.perm).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Expand& op) {
    expansion(out, node.inputs[0], op.shape).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Slice& op) {
    const Value x = node.inputs[0];
    if (!hides_fixed_size(op, x.shape())) return slice_by_index(out, out.names()[x], x.shape(), op).finish(node);
    Shape spanned = x.shape();
    Shape size = Shape::filled(x.rank(), -1);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (!op.keeps(x.shape(), axis)) size[axis] = spanned[axis] = op.end(axis) - op.begin[axis];
    }
    Call call = out.call("slice_by_size");
    call.operands(node, {"x"}).bind("begin", out.vector(op.begin));
    call.bind("size", out.vector(size));
    if (spanned == op.size) return call.finish(node);
    const Slice every_nth{Shape::filled(x.rank(), 0), op.size, op.step};
    slice_by_index(out, call.step(mil_type({x.dtype(), spanned})), spanned, every_nth).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const Flip& op) {
    out.call("reverse").operands(node, {"x"}).integers("axes", op.axes).finish(node);
  }

  static Emitter::Names all_operands(Emitter& out, const Node& node) {
    Emitter::Names names;
    for (const Value input : node.inputs) names.push_back(out.names()[input]);
    return names;
  }
  static void emit(Emitter& out, const Node& node, const Concat& op) {
    out.call("concat")
        .bind_all("values", all_operands(out, node))
        .integer("axis", op.axis)
        .flag("interleave", false)
        .finish(node);
  }

  static Support supports(const Node& node, const Pad& op, int /*version*/) {
    const bool safe = is_float(data_dtype(node)) && is_safe_padding(op, node.inputs[0].shape());
    return Support::only_if(safe, "this padding is not safe on a device");
  }
  static void emit(Emitter& out, const Node& node, const Pad& op) {
    int64_t first = 0;
    while (first < op.before.rank() - 2 && !op.pads(first)) ++first;
    Call call = out.call("pad");
    call.operands(node, {"x"}).integers("pad", in_pairs(op.before.from(first).values(), op.after.from(first).values()));
    call.text("mode", enum_names<PadMode>()[static_cast<size_t>(op.mode)])
        .number("constant_val", data_dtype(node), op.value)
        .finish(node);
  }

  static Support supports(const Node& node, const Gather& /*op*/, int /*version*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const Gather& op) {
    Call call = out.call("gather");
    if (out.version() >= kIos16) call.integer("batch_dims", 0);
    with_axis_and_indices(out, call.operands(node, {"x", "indices"}), op.axis).finish(node);
  }

  static Support supports(const Node& node, const GatherAlong& /*op*/, int /*version*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const GatherAlong& op) {
    with_axis_and_indices(out, out.call("gather_along_axis").operands(node, {"x", "indices"}), op.axis).finish(node);
  }

  /// Apple's type inference cannot see that two sizes that vary are equal, and rejects them.
  static Support supports(const Node& node, const ScatterAlong& op, int /*version*/) {
    return node.types[0].shape.without(op.axis).is_constant() ? except_bool(node)
                                                              : Support::no("the other axes must be fixed");
  }
  static void emit(Emitter& out, const Node& node, const ScatterAlong& op) {
    Call call = out.call("scatter_along_axis");
    call.operands(node, {"data", "indices", "updates"})
        .text("mode", enum_names<ScatterMode>()[static_cast<size_t>(op.mode)]);
    with_axis_and_indices(out, call, op.axis).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const NonZero& /*op*/) {
    out.call("non_zero").operands(node, {"x"}).finish(node);
  }

  static Support supports(const Node& node, const Reduce& /*op*/, int version) {
    if (version == kIos15 && averages_flexible_axes(node)) return Support::no("it fails to load on iOS 15.4");
    return except_bool(node);
  }
  static void emit(Emitter& out, const Node& node, const Reduce& op) {
    out.call(node.op.name()).operands(node, {"x"}).integers("axes", op.axes).flag("keep_dims", true).finish(node);
  }

  static Support supports(const Node& node, const ArgExtreme& /*op*/, int /*version*/) { return except_bool(node); }
  static void emit(Emitter& out, const Node& node, const ArgExtreme& op) {
    Call call = out.call(op.largest ? "reduce_argmax" : "reduce_argmin");
    if (out.version() >= kIos17) call.text("output_dtype", "int32");
    call.operands(node, {"x"}).integer("axis", op.axis).flag("keep_dims", true).finish(node);
  }

  static void emit(Emitter& out, const Node& node, const CumSum& op) {
    out.call("cumsum")
        .operands(node, {"x"})
        .integer("axis", op.axis)
        .flag("exclusive", false)
        .flag("reverse", false)
        .finish(node);
  }

  static Support supports(const Node& node, const ArgSort& op, int /*version*/) {
    return op.count.is_constant() || op.count == node.inputs[0].dim(op.axis) ? except_bool(node)
                                                                             : Support::no("topk needs a constant k");
  }
  static void emit(Emitter& out, const Node& node, const ArgSort& op) {
    const bool whole = op.count == node.inputs[0].dim(op.axis);
    Call call = out.call(whole ? "argsort" : "topk");
    call.operands(node, {"x"}).integer("axis", op.axis).flag("ascending", !op.descending);
    if (whole) return call.finish(node);
    if (out.version() >= kIos16) call.flag("sort", true).flag("return_indices", true);
    if (out.version() >= kIos17) call.text("output_indices_dtype", "int32");
    call.integer("k", op.count.value())
        .finish(node, {{out.names().temporary("values"), mil_type({data_dtype(node), node.types[0].shape})}});
  }

  static void emit(Emitter& out, const Node& node, const MatMul& op) {
    out.call("matmul")
        .operands(node, {"x", "y"})
        .flag("transpose_x", op.transpose_a)
        .flag("transpose_y", op.transpose_b)
        .finish(node);
  }

  static void finish_with_blocks(Emitter& out, Call& call, const Node& node) {
    for (const Region* region : node.regions) call.block(out.nested_block(*region));
    call.finish(node);
  }
  static void emit(Emitter& out, const Node& node, const If& /*op*/) {
    finish_with_blocks(out, out.call("cond").operands(node, {"pred"}), node);
  }
  static void emit(Emitter& out, const Node& node, const While& /*op*/) {
    finish_with_blocks(out, out.call("while_loop").bind_all("loop_vars", all_operands(out, node)), node);
  }
};

const EmitTable<Emitter>& table_for(const Node& node) {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, Constant, Sizes, Iota, Item, Random, Unary, Binary, Select, Cast, Activation,
                             Reshape, Transpose, Expand, Slice, Flip, Concat, Pad, Gather, GatherAlong, ScatterAlong,
                             NonZero, Reduce, ArgExtreme, CumSum, ArgSort, MatMul, If, While>();
  if (native_rules().has(node)) return native_rules();
  return layer_rules().has(node) ? layer_rules() : rows;
}

}  // namespace

Support supports_op(const Node& node, int version) {
  const auto is_empty = [](const Type& type) { return std::ranges::count(type.shape, Dim(0)) > 0; };
  if (std::ranges::any_of(node.types, is_empty) || passes_empty_tensor(node))
    return Support::no("there are no empty tensors");
  return table_for(node).supports(node, version);
}

void emit_op(Emitter& out, const Node& node) { table_for(node).emit(out, node); }

}  // namespace transom::coreml
