#pragma once

#include "ir/graph.h"
#include "ir/ops/functions.h"

// Reductions keep their axes, with size 1. Positions are int64.
namespace transom {

/// `axes` ascend.
struct Reduce {
  ReduceFn fn = ReduceFn::sum;
  Ints axes;
  TRANSOM_OP("reduce_*", fn, axes);
};

/// The first position of the greatest or least element.
struct ArgExtreme {
  int64_t axis = 0;
  bool largest = true;
  TRANSOM_OP("arg_extreme", axis, largest);
};

struct CumSum {
  int64_t axis = 0;
  TRANSOM_OP("cumsum", axis);
};

/// The first `count` positions of the stable sorting order.
struct ArgSort {
  int64_t axis = 0;
  bool descending = false;
  Dim count;
  TRANSOM_OP("arg_sort", axis, descending, count);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

template <>
std::span<const std::string_view> enum_names<ReduceFn>();

}  // namespace transom
