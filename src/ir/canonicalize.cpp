#include "ir/canonicalize.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/size_algebra.h"
#include "tensor/cast.h"

namespace transom {
namespace {

Value operand_of(Value value) { return value.node().inputs[0]; }

Value simpler(Builder& b, const Node& node, const Reshape& reshape) {
  const Value x = node.inputs[0];
  if (x.shape() == reshape.shape) return x;
  if (x.produced_by<Reshape>() != nullptr) return b.reshape(operand_of(x), reshape.shape);
  const Tensor* tensor = constant_of(x);
  return tensor != nullptr && reshape.shape.is_constant() ? b.constant(tensor->reshaped(reshape.shape.values()))
                                                          : Value();
}

Value simpler(Builder& b, const Node& node, const Transpose& outer) {
  const Value x = node.inputs[0];
  Ints moved = outer.perm;
  std::erase_if(moved, [&](int64_t axis) { return x.dim(axis) == 1; });
  if (std::ranges::is_sorted(moved)) return b.reshape(x, node.types[0].shape);

  const auto* inner = x.produced_by<Transpose>();
  if (inner == nullptr) return {};
  Ints merged;
  for (const int64_t axis : outer.perm) merged.push_back(inner->perm[axis]);
  return b.transpose(operand_of(x), merged);
}

Value simpler(Builder& /*b*/, const Node& node, const Expand& expand) {
  const Value x = node.inputs[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1 && expand.shape[axis] != 1) return {};
  }
  return x;
}

Value simpler(Builder& b, const Node& node, const Slice& outer) {
  const Value x = node.inputs[0];
  const auto kept = [&](int64_t axis) { return outer.keeps(x.shape(), axis); };
  if (std::ranges::all_of(axis_range(0, x.rank()), kept)) return x;

  const auto* inner = x.produced_by<Slice>();
  if (inner == nullptr) return {};
  Slice merged = outer;
  for (int axis = 0; axis < x.rank(); ++axis) {
    merged.begin[axis] = inner->begin[axis] + outer.begin[axis] * inner->step[axis];
    merged.step[axis] = outer.size[axis] == 1 ? 1 : (Dim(outer.step[axis]) * inner->step[axis]).value();
    // Past the end of a strided slice lies nothing, and an empty slice there would start outside the axis.
    if (inner->step[axis] > 1 && !b.proves(less(0, outer.size[axis]))) return {};
  }
  return b.build(merged, {operand_of(x)});
}

Value simpler(Builder& /*b*/, const Node& node, const SliceUpdate& update) {
  const Value x = node.inputs[0];
  const Value part = node.inputs[1];
  if (part.dim(update.axis) == 0) return x;
  return part.dim(update.axis) == x.dim(update.axis) ? part : Value();
}

Value simpler(Builder& b, const Node& node, const Concat& concat) {
  Values parts = node.inputs;
  std::erase_if(parts, [&](Value part) { return part.dim(concat.axis) == 0; });
  if (parts.size() <= 1) return parts.empty() ? node.inputs[0] : parts[0];
  return parts.size() < node.inputs.size() ? b.concat(parts, concat.axis) : Value();
}

Value simpler(Builder& /*b*/, const Node& node, const Pad& pad) {
  const auto padded = [&](int64_t axis) { return pad.pads(axis); };
  return std::ranges::any_of(axis_range(0, pad.before.rank()), padded) ? Value() : node.inputs[0];
}

bool spans_nothing(Value x, const Ints& axes) {
  return std::ranges::all_of(axes, [&](int64_t axis) { return x.dim(axis) == 1; });
}

Value simpler(Builder& /*b*/, const Node& node, const Flip& flip) {
  return spans_nothing(node.inputs[0], flip.axes) ? node.inputs[0] : Value();
}

Value simpler(Builder& /*b*/, const Node& node, const Reduce& reduce) {
  return spans_nothing(node.inputs[0], reduce.axes) ? node.inputs[0] : Value();
}

Value simpler(Builder& b, const Node& node, const Cast& cast) {
  const Value x = node.inputs[0];
  if (x.dtype() == cast.dtype) return x;
  const bool widened = x.produced_by<Cast>() != nullptr && casts_losslessly(operand_of(x).dtype(), x.dtype());
  return widened ? b.cast(operand_of(x), cast.dtype) : Value();
}

Value simpler(Builder& b, const Node& node, const Sizes& sizes) {
  if (!sizes.values.is_constant()) return {};
  return b.constant(integer_tensor(sizes.dtype, node.types[0].shape.values(), sizes.values.values()));
}

template <class... T>
Value simpler_by_kind(Builder& b, const Node& node) {
  Value result;
  ((result = node.op.as<T>() != nullptr ? simpler(b, node, *node.op.as<T>()) : result), ...);
  return result;
}

std::optional<Dim> whole_number(const std::optional<SizeValue>& x) {
  return x && x->is_whole() ? std::optional(x->numerator) : std::nullopt;
}

/// The `count` elements of a node's result, from those of its operands.
std::optional<Shape> fold_elements(const Op& op, const std::vector<Shape>& in, int64_t count) {
  if (op.as<Reshape>() != nullptr || op.as<Cast>() != nullptr) return in[0];
  Shape out;
  if (op.as<Concat>() != nullptr) {
    for (const Shape& part : in) out = out.followed_by(part);
    return out;
  }
  const SizeAlgebra algebra;
  for (int64_t i = 0; i < count; ++i) {
    const auto element = [&](size_t operand) { return in[operand][in[operand].size() == 1 ? 0 : i]; };
    std::optional<Dim> size;
    if (const auto* binary = op.as<Binary>())
      size = whole_number(algebra.apply(binary->fn, {element(0)}, {element(1)}));
    if (const auto* unary = op.as<Unary>()) size = whole_number(algebra.apply(unary->fn, {element(0)}));
    std::optional<int64_t> position;
    if (const auto* slice = op.as<Slice>()) position = (slice->begin[0] + i * slice->step[0]).constant();
    if (op.as<Gather>() != nullptr) position = element(1).constant();
    if (position && *position >= 0 && *position < in[0].rank()) size = in[0][*position];
    if (!size) return std::nullopt;
    out.push_back(*size);
  }
  return out;
}

/// Keeps the contents of small integer tensors symbolic, so that chains of shape arithmetic collapse.
Value fold_sizes(Builder& b, const Node& node) {
  if (node.inputs.empty() || node.types.size() != 1) return {};
  const Type& type = node.types[0];
  if ((type.dtype != DType::i32 && type.dtype != DType::i64) || type.rank() > 1 || !type.shape.is_constant()) return {};
  std::vector<Shape> operands;
  for (const Value input : node.inputs) {
    std::optional<Shape> sizes = sizes_of(input);
    if (!sizes) return {};
    operands.push_back(std::move(*sizes));
  }
  std::optional<Shape> elements;
  try {
    elements = fold_elements(node.op, operands, type.shape.product().value());
  } catch (const Error&) {
    return {};  // An overflow or a division by zero is left to happen, or not, at run time.
  }
  return elements ? b.build(Sizes{*elements, type.dtype, type.rank() == 0}, {}) : Value();
}

}  // namespace

bool casts_losslessly(DType from, DType to) {
  if (from == to || from == DType::boolean) return true;
  if (kind_of(to) < kind_of(from)) return false;
  if (is_integer(to)) return (is_unsigned(from) || !is_unsigned(to)) && byte_width(to) > byte_width(from);
  const size_t wide = byte_width(real_dtype(to));
  const size_t narrow = byte_width(real_dtype(from));
  return wide > narrow || (is_complex(to) && is_float(from) && wide == narrow);
}

Value canonicalize(Builder& b, const Node& node) {
  const Value result =
      simpler_by_kind<Reshape, Transpose, Expand, Slice, SliceUpdate, Concat, Pad, Flip, Reduce, Cast, Sizes>(b, node);
  return result ? result : fold_sizes(b, node);
}

}  // namespace transom
