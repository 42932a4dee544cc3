#pragma once

#include "transom/compression.h"
#include "weights/encoding.h"

// The arithmetic of compression. A weight is a finite float16 or float32 tensor of rank 2 or more.
namespace transom::compression {

/// The method does not suit the weight.
struct Skipped {
  std::string reason;
};

/// Each index stands for neighbouring elements along `axis`.
struct VectorPalettized {
  int bits;
  Tensor indices;
  /// [groups on each axis..., 2 ^ bits, length].
  Tensor tables;
  int64_t axis;
  std::optional<Tensor> scales;
};

using Outcome = std::variant<Skipped, Quantized, Palettized, VectorPalettized, Pruned>;

struct ChannelAxes {
  int64_t output = 0;
  int64_t input = 1;

  /// Of an operand of a matrix product, which sums over its input channels.
  static ChannelAxes of_matrix(bool sums_over_last) {
    return sums_over_last ? ChannelAxes{-2, -1} : ChannelAxes{-1, -2};
  }
};

Outcome apply(const Quantize& method, const Tensor& weight, ChannelAxes axes);
/// With a `mask`, the tables are made for the elements that it marks.
Outcome apply(const Palettize& method, const Tensor& weight, ChannelAxes axes, const Tensor* mask = nullptr);
/// For vectors longer than 1. `counts` is the number of tables on each axis.
Outcome cluster_vectors(const Palettize& method, const Tensor& weight, int64_t axis, const Ints& counts);
Outcome apply(const PruneBelow& method, const Tensor& weight);
Outcome apply(const PruneSmallest& method, const Tensor& weight);
Outcome apply(const PruneInGroups& method, const Tensor& weight);

}  // namespace transom::compression
