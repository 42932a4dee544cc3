#pragma once

#include "ir/graph.h"
#include "ir/ops/functions.h"

// Indices are int64 and lie in [0, size): readers wrap negative ones.
namespace transom {

/// (x, indices): the axis is replaced by the axes of the indices.
struct Gather {
  int64_t axis = 0;
  TRANSOM_OP("gather", axis);
};

/// (x, indices), which have the same sizes on all other axes.
struct GatherAlong {
  int64_t axis = 0;
  TRANSOM_OP("gather_along", axis);
};

/// (x, indices, updates): the reverse of `GatherAlong`.
struct ScatterAlong {
  int64_t axis = 0;
  ScatterMode mode = ScatterMode::update;
  TRANSOM_OP("scatter_along", axis, mode);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The coordinates of a bool tensor's true elements, as [count, rank]. `count` is a new symbol.
struct NonZero {
  static constexpr bool kDefinesSizes = true;
  Dim count;
  TRANSOM_OP("nonzero", count);
};

template <>
std::span<const std::string_view> enum_names<ScatterMode>();

}  // namespace transom
