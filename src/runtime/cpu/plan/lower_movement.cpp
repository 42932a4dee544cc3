#include <algorithm>

#include "ir/ops/indexing.h"
#include "ir/ops/layout.h"
#include "reference/kernels/movement.h"
#include "reference/kernels/padding.h"
#include "runtime/cpu/plan/lowering.h"
#include "tensor/cast.h"

namespace transom {
namespace {

/// A longer table of positions would cost more than it saves.
constexpr int64_t kMostPositions = 1 << 22;

/// One plane of each operand.
using Parts = std::vector<View>;

/// Nothing if it leaves the axis, which the plain kernel reports.
std::optional<View> window_in(const View& x, int64_t axis, int64_t begin, int64_t count, int64_t step) {
  const bool fits = begin >= 0 && begin < x.shape[axis] && (x.shape[axis] - 1 - begin) / step >= count - 1;
  return fits ? std::optional(x.sliced(axis, begin, count, step)) : std::nullopt;
}

/// The parts, stored alike.
Parts of_one_type(const Lowering& l, Parts parts) {
  const DType first = parts[0].dtype;
  if (std::ranges::any_of(parts, [&](const View& part) { return part.dtype != first; })) {
    for (View& part : parts) part = l.arrays.floats(part);
  }
  return parts;
}

/// Laid out like the largest part.
View room_for(const Lowering& l, const Parts& parts) {
  const View& largest = *std::ranges::max_element(parts, {}, [](const View& x) { return x.repeats() ? 0 : x.size(); });
  return l.arrays.allocate(largest.dtype, l.shape(), largest.order());
}

std::optional<View> move(const Lowering& l, const Reshape& /*op*/, const Parts& in) {
  if (element_count(l.shape()) != in[0].size()) return std::nullopt;
  return l.arrays.reshaped(in[0], l.shape());
}

std::optional<View> move(const Lowering& /*l*/, const Transpose& op, const Parts& in) {
  return in[0].transposed(op.perm);
}

std::optional<View> move(const Lowering& l, const Expand& /*op*/, const Parts& in) {
  return in[0].broadcast_to(l.shape());
}

std::optional<View> move(const Lowering& l, const Slice& op, const Parts& in) {
  const Ints shape = l.shape();
  std::optional<View> x = in[0];
  for (int64_t axis = 0; x && axis < in[0].rank(); ++axis)
    x = window_in(*x, axis, l.sizes.evaluate(op.begin[axis]), shape[axis], op.step[axis]);
  return x;
}

std::optional<View> move(const Lowering& /*l*/, const Flip& op, const Parts& in) {
  View x = in[0];
  for (const int64_t axis : op.axes) x = x.sliced(axis, x.shape[axis] - 1, x.shape[axis], -1);
  return x;
}

std::optional<View> move(const Lowering& l, const Concat& op, const Parts& in) {
  const Parts parts = of_one_type(l, in);
  const View result = room_for(l, parts);
  std::vector<fast::Copy> copies;
  for (int64_t begin = 0; const View& part : parts) {
    copies.push_back({part, result.sliced(op.axis, begin, part.shape[op.axis])});
    begin += part.shape[op.axis];
  }
  l.arrays.copy(copies);
  return result;
}

std::optional<View> move(const Lowering& l, const SliceUpdate& op, const Parts& in) {
  const Parts parts = of_one_type(l, in);
  const View result = room_for(l, parts);
  const auto place = window_in(result, op.axis, l.sizes.evaluate(op.begin), parts[1].shape[op.axis], op.step);
  if (!place) return std::nullopt;
  l.arrays.copy({{parts[0], result}, {parts[1], *place}});
  return result;
}

std::optional<View> move(const Lowering& l, const Pad& op, const Parts& in) {
  const DType dtype = l.node.types[0].dtype;
  const bool is_filled = op.mode == PadMode::constant;
  if (is_filled && dtype == DType::c64 && op.value != 0) return std::nullopt;
  const Ints shape = l.shape();
  fast::Selection selection{is_filled && dtype == DType::f32 ? l.arrays.floats(in[0]) : in[0],
                            std::vector<Ints>(shape.size())};
  if (selection.source.dtype == DType::boolean && dtype != DType::boolean) selection.source = l.arrays.floats(in[0]);
  if (is_filled) selection.filler = cast(tensor_of(dtype, {}, {op.value}), selection.source.dtype);
  for (int64_t axis = 0; axis < in[0].rank(); ++axis) {
    const int64_t size = in[0].shape[axis];
    if (shape[axis] == size) continue;
    if (shape[axis] > kMostPositions) return std::nullopt;
    const int64_t before = l.sizes.evaluate(op.before[axis]);
    for (int64_t at = -before; at < shape[axis] - before; ++at) {
      const bool is_inside = at >= 0 && at < size;
      selection.positions[axis].push_back(is_inside   ? at
                                          : is_filled ? fast::Selection::kFiller
                                                      : kernels::padding_source(op.mode, at, size));
    }
  }
  return l.arrays.select(std::move(selection), in[0].order());
}

/// For indices that are constants at these sizes, as when an image is enlarged or a signal is cut into frames.
std::optional<View> move(const Lowering& l, const Gather& op, const Parts& in) {
  const std::optional<Tensor> indices = l.in(1).size() <= kMostPositions ? l.arrays.contents(l.in(1)) : std::nullopt;
  if (!indices) return std::nullopt;
  kernels::check_indices(*indices, in[0].shape[op.axis]);
  fast::Selection selection{in[0], std::vector<Ints>(in[0].rank())};
  selection.positions[op.axis] = to_ints(*indices);
  return l.arrays.reshaped(l.arrays.select(std::move(selection), in[0].order()), l.shape());
}

}  // namespace

Lowered lower_movement(const Lowering& l) {
  return lower_as<Reshape, Transpose, Expand, Slice, Flip, Concat, SliceUpdate, Pad, Gather>(l, [&](const auto& op) {
    Lowered planes;
    for (size_t plane = 0; plane < l.operands[0].size(); ++plane) {
      Parts parts;
      for (const Planes& operand : l.operands) parts.push_back(operand[plane % operand.size()]);
      std::optional<View> moved = move(l, op, parts);
      if (!moved) return Lowered();
      planes.push_back(std::move(*moved));
    }
    return planes;
  });
}

}  // namespace transom
