#pragma once

#include "compose/subscript.h"

// The array operations that ML Programs and NeuralNetworks both have, with Core ML's conventions.
namespace transom::coreml {

using compose::sliced;
using compose::Subscript;
using compose::with_slice_replaced;

/// `size` elements from `begin`, which may count from the end. A size of -1 takes all the rest.
Value sliced_by_size(Builder& b, Value x, int64_t axis, const Dim& begin, const Dim& size);

/// `count` equal parts, unless `sizes` are given.
Values split(Builder& b, Value x, int64_t axis, int64_t count, const Ints& sizes);
Value concatenated(Builder& b, Values parts, int64_t axis, bool interleave);
/// Drops those of the axes that have size 1.
Value squeezed(Builder& b, Value x, const Ints& axes);
Value flattened_to_2d(Builder& b, Value x, int64_t axis);
/// `amounts` are pairs, for the last axes.
Value padded(Builder& b, Value x, PadMode mode, const Shape& amounts, double value);
/// Cuts the pairs of `amounts` from the last two axes.
Value trimmed(Builder& b, Value x, const Ints& amounts);
/// Replaces an axis by two: the windows, and the elements of each.
Value sliding_windows(Builder& b, Value x, int64_t axis, int64_t size, int64_t stride);
Value reversed_sequences(Builder& b, Value x, Value lengths, int64_t sequence_axis, int64_t batch_axis);
/// Keeps this many diagonals below and above the main one, or all for a negative count.
Value band_part(Builder& b, Value x, int64_t lower, int64_t upper);
Value cumulative_sum(Builder& b, Value x, int64_t axis, bool exclusive, bool reverse);

enum class Reduction : uint8_t { sum, mean, prod, max, min, l1, l2, sum_square, log_sum, log_sum_exp };
/// Keeps the axes.
Value reduced(Builder& b, Reduction reduction, Value x, const Ints& axes);

/// In the order of both formats.
enum class Combining : uint8_t { update, add, sub, mul, div, max, min };
enum class Addressing : uint8_t {
  slices,       ///< an index names a slice along the axis
  elements,     ///< the indices have the shape of the updates
  coordinates,  ///< the last axis of the indices spans the leading axes of the data
};
struct Indexing {
  Addressing addressing;
  int64_t axis = 0;
  /// Whether a negative index counts from the end. If not, it is out of range.
  bool wraps = true;
};
/// Indices are of any type.
Value gathered(Builder& b, const Indexing& how, Value x, Value indices);
Value scattered(Builder& b, const Indexing& how, Combining combining, Value x, Value indices, Value updates);

}  // namespace transom::coreml
