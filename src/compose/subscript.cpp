#include "compose/subscript.h"

namespace transom::compose {
namespace {

/// One axis of a subscript, going forward on the axis or on its mirror image.
struct AxisSlice {
  Span span;
  int64_t step;
  bool mirrored;
};

AxisSlice axis_slice(const Builder& b, const Subscript& subscript, int64_t axis, const Dim& size) {
  if (subscript.squeezed[axis] != 0) return {{from_either_end(subscript.begin[axis], size), 1}, 1, false};
  const int64_t stride = subscript.strides[axis];
  const auto bound = [&](const Dim& position, int64_t is_open) -> std::optional<Dim> {
    if (is_open != 0) return std::nullopt;
    return stride < 0 ? -1 - position : position;
  };
  const int64_t step = max(Dim(stride), -Dim(stride)).value();
  return {python_slice(b, size, bound(subscript.begin[axis], subscript.from_start[axis]),
                       bound(subscript.end[axis], subscript.to_end[axis]), step),
          step, stride < 0};
}

void complete(Subscript& subscript, Value x) {
  if (subscript.strides.empty()) subscript.strides.assign(x.rank(), 1);
  for (Ints* mask : {&subscript.from_start, &subscript.to_end, &subscript.squeezed}) {
    if (mask->empty()) mask->assign(x.rank(), 0);
  }
  for (const size_t count : {subscript.begin.size(), subscript.end.size(), subscript.strides.size(),
                             subscript.from_start.size(), subscript.to_end.size(), subscript.squeezed.size()})
    check(count == x.shape().size(), "a parameter has {} entries for the axes of {}", count, x.type());
}

Value replace_from_axis(Builder& b, Value x, const Subscript& subscript, int64_t axis, Value update) {
  if (axis == x.rank()) return b.reshape(update, x.shape());
  const auto [span, step, mirrored] = axis_slice(b, subscript, axis, x.dim(axis));
  const auto turned = [&, flips = mirrored](Value whole) { return flips ? b.flip(whole, {axis}) : whole; };
  const Value part = b.slice(turned(x), axis, span.begin, span.count, step);
  return turned(b.build(SliceUpdate{axis, span.begin, step},
                        {turned(x), replace_from_axis(b, part, subscript, axis + 1, update)}));
}

}  // namespace

Dim from_either_end(const Dim& position, const Dim& size) { return position + size * indicator(less(position, 0)); }

Value sliced(Builder& b, Value x, Subscript subscript) {
  complete(subscript, x);
  Ints dropped;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto [span, step, mirrored] = axis_slice(b, subscript, axis, x.dim(axis));
    x = b.slice(mirrored ? b.flip(x, {axis}) : x, axis, span.begin, span.count, step);
    if (subscript.squeezed[axis] != 0) dropped.push_back(axis);
  }
  return b.squeeze(x, dropped);
}

Value with_slice_replaced(Builder& b, Value x, Subscript subscript, Value update) {
  complete(subscript, x);
  return replace_from_axis(b, x, subscript, 0, update);
}

}  // namespace transom::compose
