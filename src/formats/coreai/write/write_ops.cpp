#include "formats/coreai/write/write_ops.h"

#include <algorithm>

#include "export/emit_table.h"
#include "export/empty_tensors.h"
#include "export/integer_range.h"
#include "export/state_updates.h"
#include "formats/coreai/write/composites.h"
#include "formats/coreai/write/lower_ops.h"
#include "formats/coreai/write/weights.h"
#include "formats/coreai/write/write_elementwise.h"
#include "formats/coreai/write/write_layers.h"
#include "ir/builder.h"

namespace transom::coreai {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Support only_numbers(const Node& node) {
  return data_dtype(node) == DType::boolean ? Support::via(DType::i32) : Support::yes();
}

/// The operands `begin`, `end` and `step`.
ValueIds with_window(Emitter& out, ValueId x, const Shape& whole, const Slice& window) {
  Shape begin;
  Shape end;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    const auto [start, stop] = window.python_bounds(whole, axis);
    begin.push_back(start);
    end.push_back(stop.value_or(kToTheEnd));
  }
  return {x, out.vector(begin), out.vector(end), out.integers(window.step)};
}

void emit_update(Emitter& out, const Node& node, const Slice& window) {
  ValueIds operands = with_window(out, out[node.inputs[0]], node.inputs[0].shape(), window);
  operands.push_back(out[node.inputs[1]]);
  out.finish(node, "slice_update", operands);
}

/// PyTorch takes NaN for the greatest element, and Core AI passes over it.
ValueId with_nan_as_greatest(Emitter& out, ValueId x) {
  const Element element = out.element(x);
  if (element == Element::s32) return x;
  const double largest = element == Element::f16 ? 65504 : std::numeric_limits<float>::max();
  return out.where(out.binary("equal", x, x), out.with_number("minimum", x, largest), out.scalar(element, kInfinity));
}

struct Rules {
  static Support supports(const Node& /*node*/, const Constant& op, int /*version*/) {
    return Support::only_if(fits_int32(op.value), "it has integers that do not fit in 32 bits");
  }
  static void emit(Emitter& out, const Node& node, const Constant& op) { out.finish(node, emit_weight(out, op.value)); }

  static void emit(Emitter& out, const Node& node, const Sizes& op) {
    const ValueId values = out.cast(out.vector(op.values), storage_of(op.dtype));
    out.finish(node, op.scalar ? out.reshape(values, {}) : values);
  }

  static void emit(Emitter& out, const Node& node, const Iota& op) {
    out.finish(node, "range", {out.integer(0), out.reshape(out.size(op.length), {}), out.integer(1)});
  }

  static void emit(Emitter& out, const Node& node, const Item& op) {
    out.define(op.size, out.reshape(out.cast(out[node.inputs[0]], Element::s32), {1}));
    out.finish(node, out[node.inputs[0]]);
  }

  static void emit(Emitter& out, const Node& node, const Reshape& op) {
    const ValueId x = out[node.inputs[0]];
    const Shape& from = node.inputs[0].shape();
    const Ints sizes = stored_type(node.types[0]).shape;
    const int64_t flexible = std::ranges::count(sizes, kFlexible);
    // A size cannot be inferred from no elements.
    if (flexible == 0 || (flexible == 1 && proves(less(0, op.shape.product()))))
      return out.finish(node, out.reshape(x, sizes));
    if (const auto added = added_unit_axes(from, op.shape))
      return out.finish(node, "expand_dims", {x, out.integers(*added)});
    if (const auto dropped = added_unit_axes(op.shape, from))
      return out.finish(node, "shrink_dims", {x, out.integers(*dropped)});
    out.finish(node, "reshape", {x, out.vector(op.shape)});
  }

  static void emit(Emitter& out, const Node& node, const Transpose& op) {
    out.finish(node, out.transpose(out[node.inputs[0]], op.perm));
  }

  static void emit(Emitter& out, const Node& node, const Expand& op) {
    out.finish(node, "broadcast_to", {out[node.inputs[0]], out.unsigned_vector(op.shape)});
  }

  static void emit(Emitter& out, const Node& node, const Slice& op) {
    out.finish(node, "slice", with_window(out, out[node.inputs[0]], node.inputs[0].shape(), op));
  }

  static void emit(Emitter& out, const Node& node, const SliceUpdate& op) {
    const Shape& part = node.inputs[1].shape();
    Ints steps(part.size(), 1);
    steps[op.axis] = op.step;
    emit_update(out, node, {Shape::filled(part.rank(), 0).with(op.axis, op.begin), part, steps});
  }

  static void emit(Emitter& out, const Node& node, const WindowUpdate& op) {
    emit_update(out, node, {op.begin, node.inputs[1].shape(), op.step});
  }

  static void emit(Emitter& out, const Node& node, const Flip& op) {
    out.finish(node, "reverse", {out[node.inputs[0]], out.integers(op.axes)});
  }

  static void emit(Emitter& out, const Node& node, const Concat& op) {
    ValueIds operands = out.operands(node);
    operands.insert(operands.begin(), out.integer(op.axis));
    out.finish(node, "concat", operands);
  }

  static Support supports(const Node& node, const Pad& /*op*/, int /*version*/) { return only_numbers(node); }
  static void emit(Emitter& out, const Node& node, const Pad& op) {
    out.finish(node, emit_pad(out, node.inputs[0], op));
  }

  /// The coordinates of `gather_nd` take one more axis.
  static Support supports(const Node& node, const Gather& op, int /*version*/) {
    return Support::only_if(op.axis == 0 && node.inputs[1].rank() < kMostRank, "only the first axis can be gathered");
  }
  static void emit(Emitter& out, const Node& node, const Gather& /*op*/) {
    const Value indices = node.inputs[1];
    const ValueType coordinates = stored_type({DType::i64, indices.shape().followed_by({1})});
    out.finish(
        node, "gather_nd",
        {out[node.inputs[0]],
         coordinates.is_fixed() ? out.reshape(out[indices], coordinates.shape)
                                : out.op("expand_dims", {out[indices], out.integers({indices.rank()})}, coordinates)});
  }

  static void emit(Emitter& out, const Node& node, const GatherAlong& op) {
    out.finish(node, "gather_along_axis", {out[node.inputs[0]], out[node.inputs[1]], out.integer(op.axis)});
  }

  static Support supports(const Node& node, const ScatterAlong& /*op*/, int /*version*/) { return only_numbers(node); }
  static void emit(Emitter& out, const Node& node, const ScatterAlong& op) {
    ValueIds operands = out.operands(node);
    operands.push_back(out.integer(op.axis));
    out.finish(node, "scatter_along_axis", operands, enum_names<ScatterMode>()[static_cast<size_t>(op.mode)]);
  }

  static void emit(Emitter& out, const Node& node, const NonZero& /*op*/) {
    out.finish(node, "non_zero", out.operands(node));
  }

  static void emit(Emitter& out, const Node& node, const Reduce& op) {
    constexpr std::string_view kNames[] = {"reduce_sum", "reduce_mean", "reduce_product", "reduce_max", "reduce_min"};
    const std::string_view of_bools = op.fn == ReduceFn::max ? "any" : "all";
    out.finish(node, data_dtype(node) == DType::boolean ? of_bools : kNames[static_cast<size_t>(op.fn)],
               {out[node.inputs[0]], out.integers(op.axes)});
  }

  static Support supports(const Node& node, const ArgExtreme& /*op*/, int /*version*/) { return only_numbers(node); }
  static void emit(Emitter& out, const Node& node, const ArgExtreme& op) {
    ValueId x = out[node.inputs[0]];
    // -1 - x reverses the order of all integers, where -x would overflow for one.
    if (!op.largest) x = out.binary("sub", out.scalar(out.element(x), is_float(data_dtype(node)) ? 0 : -1), x);
    const ValueType positions = stored_type(node.types[0]).with(Element::u32);
    out.finish(node, "cast", {out.op("argmax", {with_nan_as_greatest(out, x), out.integer(op.axis)}, positions)});
  }

  static void emit(Emitter& out, const Node& node, const CumSum& op) {
    const ValueId axis = out.scalar(Element::u32, static_cast<double>(op.axis));
    out.finish(node, "scan", {out[node.inputs[0]], axis, out.scalar(Element::boolean, 0)}, "sum");
  }

  static Support supports(const Node& node, const ArgSort& op, int /*version*/) {
    return op.count == node.inputs[0].dim(op.axis) ? only_numbers(node) : Support::no("there is no top-k");
  }
  static void emit(Emitter& out, const Node& node, const ArgSort& op) {
    const ValueId x = op.descending ? with_nan_as_greatest(out, out[node.inputs[0]]) : out[node.inputs[0]];
    const ValueId stable = out.scalar(Element::boolean, 1);
    out.finish(node, "argsort", {x, out.integer(op.axis), out.scalar(Element::boolean, op.descending ? 1 : 0), stable});
  }

  static void emit(Emitter& out, const Node& node, const If& /*op*/) { out.finish_with_regions(node); }
  static void emit(Emitter& out, const Node& node, const While& /*op*/) { out.finish_with_regions(node); }
};

const EmitTable<Emitter>& table_for(const Node& node, Nesting nesting) {
  static const auto rows =
      EmitTable<Emitter>::of<Rules, Constant, Sizes, Iota, Item, Reshape, Transpose, Expand, Slice, SliceUpdate,
                             WindowUpdate, Flip, Concat, Pad, Gather, GatherAlong, ScatterAlong, NonZero, Reduce,
                             ArgExtreme, CumSum, ArgSort, If, While>();
  if (nesting == Nesting::outermost && is_composite(node)) return composite_rules();
  if (elementwise_rules().has(node)) return elementwise_rules();
  return layer_rules().has(node) ? layer_rules() : rows;
}

Support supports_op(const Node& node, Nesting nesting) {
  const auto is_empty = [](const Type& type) { return std::ranges::count(type.shape, Dim(0)) > 0; };
  if (std::ranges::any_of(node.types, is_empty) || passes_empty_tensor(node))
    return Support::no("an empty tensor aborts a device");
  if (node.op.as<Random>() != nullptr)
    return Support::no("it has no random numbers, so make them inputs, with --noise-as-input or noise_as_input=True");
  // Narrower integers are only moved and cast, since what their arithmetic does on overflow is not documented.
  const bool computes = !node.inputs.empty() && node.regions.empty() && !only_moves_data(node.op) &&
                        node.op.as<Cast>() == nullptr && node.op.as<Item>() == nullptr;
  if (computes && is_integer(data_dtype(node)) && byte_width(data_dtype(node)) < 4) return Support::via(DType::i32);
  return table_for(node, nesting).supports(node, 0);
}

}  // namespace

Target target(Nesting nesting) {
  return {.name = "Core AI",
          .supports = [nesting](const Node& node) { return supports_op(node, nesting); },
          .lower = lower_op,
          .most_rank = kMostRank,
          .fuses_attention = true,
          .largest_integer = integer_limits(DType::i32).highest};
}

void emit_op(Emitter& out, const Node& node) {
  table_for(node, out.composites() != nullptr ? Nesting::outermost : Nesting::in_composite).emit(out, node);
}

std::string_view binary_name(BinaryFn fn) {
  using enum BinaryFn;
  constexpr std::pair<BinaryFn, std::string_view> kNames[] = {
      {add, "add"},
      {sub, "sub"},
      {mul, "mul"},
      {div, "divide"},
      {fmod, "modulo"},
      {pow, "pow"},
      {min, "minimum"},
      {max, "maximum"},
      {equal, "equal"},
      {not_equal, "not_equal"},
      {bit_and, "bitwise_and"},
      {bit_or, "bitwise_or"},
      {bit_xor, "bitwise_xor"},
  };
  const auto* found = std::ranges::find(kNames, fn, &std::pair<BinaryFn, std::string_view>::first);
  return found == std::end(kNames) ? "" : found->second;
}

}  // namespace transom::coreai
