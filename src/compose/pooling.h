#pragma once

#include "ir/builder.h"

// Pooling of [batch, channels, spatial...] beyond the op `Pool`. A place is a position in one flattened plane.
namespace transom::compose {

/// The pooling whose last windows may hang over the end of x, as long as they start before it.
Pool with_ceil_mode(Pool pool, Value x);

/// Any pooling. An `average` counts the padding that was asked for, but not what `ceil_mode` adds to it.
Value pool(Builder& b, Value x, const Pool& pool, bool ceil_mode);

/// The p-norm of each window.
Value lp_pool(Builder& b, Value x, Pool pool, double p);

struct Maxima {
  Value values;
  Value places;  ///< of the first greatest element
};

/// The maxima of windows that are given, for each spatial axis, as positions of shape [windows, taps].
/// Where they differ from plane to plane, the shape is [batch * channels, windows, taps].
Maxima max_of_windows(Builder& b, Value x, const Values& windows);

/// The places that go with the result of a max pooling.
Value places_of_maxima(Builder& b, Value x, const Pool& pool);

/// Planes of `sizes` that hold x at `places`, and zeros elsewhere.
Value unpool(Builder& b, Value x, Value places, const Shape& sizes);

// These divide each spatial axis into the given number of cells, which overlap where the division is not even.
Value adaptive_average_pool(Builder& b, Value x, const Shape& cells);
Maxima adaptive_max_pool(Builder& b, Value x, const Shape& cells);

}  // namespace transom::compose
