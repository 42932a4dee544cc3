// Ops that exist only between the last passes and the writer of an ML Program. Each is one op of the file.
#pragma once

#include "export/state_updates.h"

namespace transom::coreml {

/// Cuts an axis into parts of these sizes.
struct Split {
  int64_t axis = 0;
  Ints sizes;
  TRANSOM_OP("split", axis, sizes);
};

/// (query, key, value[, bias]): `Attention` with the scale of one over the root of the width.
struct ScaledAttention {
  TRANSOM_OP("scaled_dot_product_attention");
};

/// The product of [batch, rows, 1, inner] and [batch, inner, 1, columns], as [batch, rows, 1, columns].
struct ChannelProduct {
  TRANSOM_OP("channel_product");
};

/// (x[, scale, shift]): a layer norm over axis 1.
struct ChannelNorm {
  double epsilon = 0;
  TRANSOM_OP("channel_norm", epsilon);
};

/// (boxes, scores): the positions of the boxes that greedy suppression keeps, as int32 of [rows, most_kept], filled up
/// with -1. Boxes are [rows, count, 4], each as its centre and its sides. Scores are [rows, count, 1], and not
/// negative.
struct SelectBoxes {
  double most_overlap = 0;
  int64_t most_kept = 0;
  TRANSOM_OP("select_boxes", most_overlap, most_kept);
};

}  // namespace transom::coreml
