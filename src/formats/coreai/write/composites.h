#pragma once

#include "export/emit_table.h"
#include "formats/coreai/write/emitter.h"

namespace transom::coreai {

// Ops that exist only between the last pass and the writer.

/// (x, scale): an RMS norm over the last axis, times the scale.
struct ScaledRmsNorm {
  double epsilon = 0;
  TRANSOM_OP("scaled_rms_norm", epsilon);
};

/// (x, scale, shift): standardizes each group of channels, and then scales and shifts each channel.
struct GroupNorm {
  int64_t groups = 1;
  double epsilon = 0;
  TRANSOM_OP("group_norm", groups, epsilon);
};

/// (x, cos, sin): rotates each element of the first half of the last axis with its partner in the second half.
struct Rotary {
  TRANSOM_OP("rotary");
};

/// (query, key, value[, bias]): `Attention` on [batch, heads, positions, width].
struct HeadAttention {
  double scale = 1;
  TRANSOM_OP("head_attention", scale);
};

/// Whether the node is a layer that Apple has a composite for.
bool is_composite(const Node& node);
const EmitTable<Emitter>& composite_rules();

}  // namespace transom::coreai
