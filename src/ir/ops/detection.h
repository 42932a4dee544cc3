#pragma once

#include "ir/graph.h"

namespace transom {

/// (boxes, eligible): which boxes greedy suppression keeps in each row. The boxes are [rows, count, 4], from the best
/// to the worst, each with its lesser two coordinates and then its greater two. `eligible` and the result are bools of
/// [rows, count].
struct NonMaxSuppression {
  /// A box goes if its intersection over union with a better one that stays is above this.
  double most_overlap = 0;
  /// In each row.
  int64_t most_kept = 0;
  TRANSOM_OP("non_max_suppression", most_overlap, most_kept);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The same with settings that are computed.
struct SuppressionLoop {
  Value boxes;
  Value eligible;
  Value most_overlap;  ///< a scalar
  Value most_kept;     ///< an optional integer scalar
  Value classes;       ///< optional integers, [rows, count]: only boxes of one class suppress each other

  Value build(Builder& b) const;
};

}  // namespace transom
