#pragma once

#include "ir/builder.h"

// Searching, counting and grouping. Positions and counts are int64.
namespace transom::compose {

/// Where each value would go in the ascending last axis of `sorted`: before its equals, or `after` them.
/// `sorted` is one vector for all values, or has their leading axes.
Value search_sorted(Builder& b, Value sorted, Value values, bool after);

/// The stable order, in which NaN is the greatest value whatever a target's own sort does with it.
Value sorting_order(Builder& b, Value x, int64_t axis, bool descending = false);
/// For a target's own sort or search: infinity in place of NaN.
Value comparable(Builder& b, Value x);

/// For each of `count` bins, the sum of the weights whose entry in the vector `bins` names it. Weights broadcast.
Value sum_into_bins(Builder& b, Value bins, Value weights, const Dim& count);

/// Each position i of the vector `counts`, counts[i] times. `total` is their sum.
Value repeated_positions(Builder& b, Value counts, const Dim& total);

enum class Grouping : uint8_t {
  sorted,       ///< equal slices, in lexicographic order
  first_seen,   ///< equal slices, in the order of their first occurrence
  consecutive,  ///< runs of equal slices
};

struct Groups {
  Value values;   ///< one slice for each group
  Value firsts;   ///< where each group first occurs
  Value inverse;  ///< the group of each slice
  Value counts;
};

/// Groups the slices of `x` along an axis. The number of groups is a new symbol. No NaN equals another.
Groups unique(Builder& b, Value x, int64_t axis, Grouping grouping);

}  // namespace transom::compose
