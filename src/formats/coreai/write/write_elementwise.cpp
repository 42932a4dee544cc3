// Core AI has no floor, negation or less-than, and some of its ops have failed on devices. These stay whole in the
// graph, where half precision knows what they need, and are only spelled out here.

#include "formats/coreai/write/write_elementwise.h"

#include <algorithm>

#include "formats/coreai/write/write_ops.h"
#include "ir/builder.h"

namespace transom::coreai {
namespace {

/// `round` only gives a neighbour here, so it does not matter which way a device takes a tie.
ValueId floor_or_ceil(Emitter& out, ValueId x, bool up) {
  const ValueId near = out.unary("round", x);
  const ValueId is_wrong_side = up ? out.binary("greater", x, near) : out.binary("greater", near, x);
  return out.where(is_wrong_side, out.with_number(up ? "add" : "sub", near, 1), near);
}

/// The GPU takes ties away from zero. Half of a tie is no tie, and twice its rounding is the even neighbour.
ValueId round_to_even(Emitter& out, ValueId x) {
  const ValueId near = out.unary("round", x);
  const ValueId is_tie = out.with_number("equal", out.unary("abs", out.binary("sub", near, x)), 0.5);
  return out.where(is_tie, out.with_number("mul", out.unary("round", out.with_number("mul", x, 0.5)), 2), near);
}

ValueId is_negative(Emitter& out, ValueId x) { return out.binary("greater", out.scalar(out.element(x), 0), x); }

ValueId sign(Emitter& out, ValueId x) {
  const Element element = out.element(x);
  return out.binary("sub", out.cast(out.with_number("greater", x, 0), element), out.cast(is_negative(out, x), element));
}

/// `floor_divide` has truncated integers. So this truncates, and steps down where the rest opposes the divisor.
ValueId floor_divide(Emitter& out, ValueId x, ValueId y, bool divisor_is_positive) {
  const ValueId rest = out.binary("modulo", x, y);
  const ValueId is_opposed = is_negative(out, divisor_is_positive ? rest : out.binary("mul", rest, sign(out, y)));
  return out.binary("sub", out.binary("divide", x, y), out.cast(is_opposed, Element::s32));
}

/// `modulo` takes the sign of the dividend.
ValueId modulo_of_positive(Emitter& out, ValueId x, ValueId y) {
  const ValueId rest = out.binary("modulo", x, y);
  return out.where(is_negative(out, rest), out.binary("add", rest, y), rest);
}

bool is_positive(Value x) {
  const auto* sizes = x.produced_by<Sizes>();
  if (sizes == nullptr) return scalar_of(x) > 0;
  return std::ranges::all_of(sizes->values, [](const Dim& size) { return proves(less(0, size)); });
}

/// Core AI's own cast saturates.
ValueId wrap_around(Emitter& out, ValueId x, DType dtype) {
  const auto [lowest, highest] = integer_limits(dtype);
  const auto offset = static_cast<double>(-lowest);
  const ValueId shifted = lowest == 0 ? x : out.with_number("bitwise_xor", x, offset);
  const ValueId kept = out.with_number("bitwise_and", shifted, static_cast<double>(highest - lowest));
  return out.cast(lowest == 0 ? kept : out.with_number("sub", kept, offset), storage_of(dtype));
}

bool is_cast_from_integer(Value x) {
  while (!x.node().inputs.empty() && only_moves_data(x.node().op)) x = x.node().inputs[0];
  return x.produced_by<Cast>() != nullptr && is_integer(x.node().inputs[0].dtype());
}

/// The loader deletes a cast to another type and back, unless an op lies between the two.
ValueId float_to_int32(Emitter& out, Value x) {
  return out.opaque(out.cast(is_cast_from_integer(x) ? out.opaque(out[x]) : out[x], Element::s32));
}

struct Rules {
  static Support supports(const Node& /*node*/, const Unary& op, int /*version*/) {
    using enum UnaryFn;
    constexpr UnaryFn kLacking[] = {expm1, log1p, softplus, is_nan, real, imag, conj};
    return Support::only_if(std::ranges::count(kLacking, op.fn) == 0, "there is no such op");
  }
  static void emit(Emitter& out, const Node& node, const Unary& op) {
    const ValueId x = out[node.inputs[0]];
    switch (op.fn) {
      case UnaryFn::neg: return out.finish(node, out.with_number("mul", x, -1));
      case UnaryFn::sign: return out.finish(node, sign(out, x));
      case UnaryFn::floor:
      case UnaryFn::ceil: return out.finish(node, floor_or_ceil(out, x, op.fn == UnaryFn::ceil));
      case UnaryFn::round: return out.finish(node, round_to_even(out, x));
      case UnaryFn::gelu: return out.finish(node, "gelu", {x}, "none");
      case UnaryFn::gelu_tanh: return out.finish(node, "gelu", {x}, "tanh");
      case UnaryFn::logical_not: return out.finish(node, "not", {x});
      default: return out.finish(node, node.op.name(), {x});
    }
  }

  static Support supports(const Node& node, const Binary& op, int /*version*/) {
    if (op.fn == BinaryFn::div && data_dtype(node) == DType::f16 && constant_of(node.inputs[1]) != nullptr)
      return Support::no("the Neural Engine divides wrongly by a constant");
    if (is_comparison(op.fn)) return data_dtype(node) == DType::boolean ? Support::via(DType::i32) : Support::yes();
    if (op.fn == BinaryFn::mod && is_positive(node.inputs[1])) return Support::yes();
    return Support::only_if(op.fn == BinaryFn::floor_div || !binary_name(op.fn).empty(), "there is no such op");
  }
  static void emit(Emitter& out, const Node& node, const Binary& op) {
    const ValueId x = out[node.inputs[0]];
    const ValueId y = out[node.inputs[1]];
    if (op.fn == BinaryFn::floor_div) return out.finish(node, floor_divide(out, x, y, is_positive(node.inputs[1])));
    if (op.fn == BinaryFn::mod) return out.finish(node, modulo_of_positive(out, x, y));
    if (op.fn == BinaryFn::less) return out.finish(node, out.binary("greater", y, x));
    if (op.fn == BinaryFn::less_equal && is_integer(data_dtype(node)))
      return out.finish(node, out.unary("not", out.binary("greater", x, y)));
    if (op.fn == BinaryFn::less_equal) {
      const ValueId is_less = out.binary("greater", y, x);
      return out.finish(node, out.binary("logical_or", is_less, out.binary("equal", x, y)));
    }
    const std::string_view name = binary_name(op.fn);
    const bool is_logical = data_dtype(node) == DType::boolean;
    out.finish(node, out.binary(is_logical ? replace_all(name, "bitwise", "logical") : name, x, y));
  }

  static Support supports(const Node& node, const FakeQuantize& /*op*/, int /*version*/) {
    return Support::only_if(node.types[0].rank() > 0, "a scalar cannot be quantized");
  }
  /// All axes together have one scale.
  static void emit(Emitter& out, const Node& node, const FakeQuantize& op) {
    const ValueId x = out[node.inputs[0]];
    const Element integers = storage_of(op.integers());
    ValueIds operands{x, out.scalar(out.element(x), op.scale), out.scalar(integers, static_cast<double>(op.zero_point)),
                      out.scalar(out.element(x), 0), out.integers(axis_range(0, node.types[0].rank()))};
    operands[0] = out.op("quantize", operands, out.type(x).with(integers));
    out.finish(node, "dequantize", operands);
  }

  static void emit(Emitter& out, const Node& node, const Select& /*op*/) {
    out.finish(node, "broadcasting_where", out.operands(node));
  }

  static void emit(Emitter& out, const Node& node, const Cast& op) {
    const Value x = node.inputs[0];
    if (!is_integer(op.dtype) || x.dtype() == DType::boolean)
      return out.finish(node, out.cast(out[x], storage_of(op.dtype)));
    const ValueId wide = is_float(x.dtype()) ? float_to_int32(out, x) : out.cast(out[x], Element::s32);
    out.finish(node, storage_of(op.dtype) == Element::s32 ? wide : wrap_around(out, wide, op.dtype));
  }
};

}  // namespace

const EmitTable<Emitter>& elementwise_rules() {
  static const auto rows = EmitTable<Emitter>::of<Rules, Unary, Binary, Select, Cast, FakeQuantize>();
  return rows;
}

}  // namespace transom::coreai
