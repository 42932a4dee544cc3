#pragma once

#include "transom/compression.h"
#include "weights/encoding.h"

// The arithmetic of compression. A weight is a finite float16 or float32 tensor of rank 2 or more.
namespace transom::compression {

/// The method does not suit the weight.
struct Skipped {
  std::string reason;
};

using Outcome = std::variant<Skipped, Quantized, Palettized, Pruned>;

struct ChannelAxes {
  int64_t output = 0;
  int64_t input = 1;

  /// Of an operand of a matrix product, which sums over its input channels.
  static ChannelAxes of_matrix(bool sums_over_last) {
    return sums_over_last ? ChannelAxes{-2, -1} : ChannelAxes{-1, -2};
  }
};

Outcome apply(const Quantize& method, const Tensor& weight, ChannelAxes axes);
Outcome apply(const Palettize& method, const Tensor& weight, ChannelAxes axes);
Outcome apply(const PruneBelow& method, const Tensor& weight);
Outcome apply(const PruneSmallest& method, const Tensor& weight);
Outcome apply(const PruneInGroups& method, const Tensor& weight);

}  // namespace transom::compression
