#include "compose/indexing.h"

#include <algorithm>

namespace transom::compose {
namespace {

/// A tensor with the axes that coordinates index merged into one, and the coordinates as positions on that axis.
struct Merged {
  Value x;
  Value places;
};

Merged merge_indexed_axes(Builder& b, Value x, Value coordinates, int64_t batch_rank) {
  const int64_t last = coordinates.rank() - 1;
  check(0 <= batch_rank && batch_rank <= last, "the indices {} have no axis of coordinates", coordinates.type());
  const int64_t end = batch_rank + coordinates.dim(last).value();
  check(end <= x.rank(), "the indices {} do not fit {}", coordinates.type(), x.type());
  Value places;
  for (int64_t axis = 0; axis < end; ++axis) {
    const Value coordinate = axis < batch_rank
                                 ? b.along_axis(b.iota(b.unify(x.dim(axis), coordinates.dim(axis))), axis, last)
                                 : b.wrap_indices(b.pick(coordinates, last, axis - batch_rank), x.dim(axis));
    places = places ? b.add(b.mul(places, x.dim(axis)), coordinate) : coordinate;
  }
  return {b.reshape(x, x.shape().spliced(0, end, {x.shape().first(end).product()})),
          b.expand(places ? places : b.scalar(DType::i64, 0), coordinates.shape().first(last))};
}

}  // namespace

Value leading_corner(Builder& b, Value x, const Shape& shape) {
  check(shape.rank() == x.rank(), "the shape {} does not fit {}", shape, x.type());
  return b.build(Slice{Shape::filled(x.rank(), 0), shape, Ints(x.rank(), 1)}, {x});
}

Value gather_elements(Builder& b, Value x, Value indices, int64_t axis) {
  check(indices.rank() == x.rank(), "the indices {} do not fit {}", indices.type(), x.type());
  return b.build(GatherAlong{axis}, {leading_corner(b, x, indices.shape().with(axis, x.dim(axis))), indices});
}

Value scatter_elements(Builder& b, Value x, Value indices, int64_t axis, Value updates, ScatterMode mode) {
  check(indices.rank() == x.rank(), "the indices {} do not fit {}", indices.type(), x.type());
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other == axis || x.dim(other) == indices.dim(other)) continue;
    const Value part = scatter_elements(b, b.slice(x, other, 0, indices.dim(other)), indices, axis, updates, mode);
    return b.build(SliceUpdate{other, 0}, {x, part});
  }
  return b.build(ScatterAlong{axis, mode}, {x, indices, updates});
}

Value scatter_slices(Builder& b, Value x, Value indices, int64_t axis, Value updates, ScatterMode mode) {
  const Shape gathered = x.shape().spliced(axis, 1, indices.shape());
  const Shape lined_up = x.shape().with(axis, indices.shape().product());
  const Value fitted = b.reshape(updates, updates.shape().from(std::max(updates.rank() - gathered.rank(), 0)));
  const Value places = b.expand(b.along_axis(indices, axis, x.rank()), lined_up);
  return b.build(ScatterAlong{axis, mode}, {x, places, b.reshape(b.expand(fitted, gathered), lined_up)});
}

Value gather_nd(Builder& b, Value x, Value coordinates, int64_t batch_rank) {
  const Merged merged = merge_indexed_axes(b, x, coordinates, batch_rank);
  return b.gather(merged.x, merged.places, 0);
}

Value scatter_nd(Builder& b, Value x, Value coordinates, Value updates, ScatterMode mode) {
  const Merged merged = merge_indexed_axes(b, x, coordinates, 0);
  return b.reshape(scatter_slices(b, merged.x, merged.places, 0, updates, mode), x.shape());
}

Value one_hot(Builder& b, Value indices, const Dim& depth, int64_t axis) {
  return b.equal(b.unsqueeze(indices, axis), b.along_axis(b.iota(depth), axis, indices.rank() + 1));
}

}  // namespace transom::compose
