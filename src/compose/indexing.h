#pragma once

#include "ir/builder.h"

// Indexing beyond the graph's own three ops. Unless it says otherwise, indices are int64 and not negative.
namespace transom::compose {

/// `GatherAlong` and `ScatterAlong`, where the indices may be smaller than `x` on the other axes.
Value gather_elements(Builder& b, Value x, Value indices, int64_t axis);
Value scatter_elements(Builder& b, Value x, Value indices, int64_t axis, Value updates, ScatterMode mode);
/// The part of `x` that starts at its first element and has this shape.
Value leading_corner(Builder& b, Value x, const Shape& shape);

/// Writes `updates`, which broadcast to what `gather(x, indices, axis)` would give, at those places.
Value scatter_slices(Builder& b, Value x, Value indices, int64_t axis, Value updates, ScatterMode mode);

/// The last axis of `coordinates` indexes the leading axes of `x`, after `batch_rank` axes that the two share.
/// Coordinates are of any integer type, and may count from the end.
Value gather_nd(Builder& b, Value x, Value coordinates, int64_t batch_rank = 0);
Value scatter_nd(Builder& b, Value x, Value coordinates, Value updates, ScatterMode mode);

/// Bools with a new `axis` of `depth`, true at each index. An index outside it gives all false.
Value one_hot(Builder& b, Value indices, const Dim& depth, int64_t axis);

}  // namespace transom::compose
