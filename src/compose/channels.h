#pragma once

#include "ir/builder.h"

// Layers that mix the channels of [batch, channels, spatial...].
namespace transom::compose {

/// Whether the channel within a block changes faster than the place in the block, or as in PyTorch, slower.
enum class BlockOrder : uint8_t { channels_last, channels_first };
Value depth_to_space(Builder& b, Value x, int64_t height, int64_t width, BlockOrder order);
Value space_to_depth(Builder& b, Value x, int64_t height, int64_t width, BlockOrder order);

/// x / (k + alpha * m)^beta, where m is the mean square of a channel and its neighbours `before` and `after` it.
Value response_normalized(Builder& b, Value x, int64_t before, int64_t after, double alpha, double beta, double k);

}  // namespace transom::compose
