#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// Makes every layer a convolution on [batch, channels, height, width], and keeps the values between them in that
/// order.
Graph put_channels_first(const Graph& graph);

/// The operand as [batch, channels, height, width], if the node is a layer norm over its channels. Its own operand is
/// that with the channels moved to the end.
Value channel_norm_source(const Op& op, const Values& inputs);

}  // namespace transom::engine
