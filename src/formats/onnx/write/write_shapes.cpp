#include "formats/onnx/write/write_shapes.h"

#include <algorithm>

#include "ir/builder.h"

namespace transom::onnx {
namespace {

using Name = Emitter::Name;

bool may_be_zero(const Dim& size) { return !proves(less(0, size)); }

/// A reshape's target as constants, where 0 copies the operand's size and -1 is inferred, if that is unambiguous.
std::optional<Ints> constant_target(const Shape& from, const Shape& to) {
  if (std::ranges::any_of(to, may_be_zero)) return std::nullopt;
  Ints target;
  for (int axis = 0; axis < to.rank(); ++axis)
    target.push_back(to[axis].constant().value_or(axis < from.rank() && from[axis] == to[axis] ? 0 : -1));
  return std::ranges::count(target, -1) <= 1 ? std::optional(target) : std::nullopt;
}

/// Whether a size could be zero where that would copy another size.
bool could_be_misread(const Shape& from, const Shape& to) {
  return std::ranges::any_of(axis_range(0, to.rank()), [&](int64_t axis) {
    return may_be_zero(to[axis]) && (axis >= from.rank() || from[axis] != to[axis]);
  });
}

/// Without `allowzero`, an empty result has to be cut from one that is filled up to at least 1 on every axis.
void reshape_through_filled(Emitter& out, const Name& x, const Type& from, const Shape& to, const Name& result) {
  Shape filled;
  for (const Dim& size : to) filled.push_back(max(size, 1));
  const Name flat = out.step("Reshape", {x, out.emit_constant({-1})});
  const Name filler = out.step("Expand", {out.scalar(from.dtype, 0), out.size(filled.product() - to.product())});
  const Name whole = out.step("Concat", {flat, filler}, Attributes().integer("axis", 0));
  const Name shaped = out.step("Reshape", {whole, out.vector(filled)});
  out.emit_node("Slice", {shaped, out.emit_constant(Ints(to.size(), 0)), out.vector(to)}, {result});
}

}  // namespace

void emit_reshape(Emitter& out, const Name& x, const Type& from, const Shape& to, const Name& result) {
  if (const auto target = constant_target(from.shape, to))
    return out.emit_node("Reshape", {x, out.emit_constant(*target)}, {result});
  if (const auto added = added_unit_axes(from.shape, to)) return out.emit_with_axes("Unsqueeze", x, *added, result);
  if (const auto dropped = added_unit_axes(to, from.shape)) return out.emit_with_axes("Squeeze", x, *dropped, result);
  if (!could_be_misread(from.shape, to)) return out.emit_node("Reshape", {x, out.vector(to)}, {result});
  if (out.opset() < kAllowZeroSince) return reshape_through_filled(out, x, from, to, result);
  out.emit_node("Reshape", {x, out.vector(to)}, {result}, Attributes().integer("allowzero", 1));
}

}  // namespace transom::onnx
