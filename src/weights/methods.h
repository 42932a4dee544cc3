#pragma once

#include "support/function_ref.h"
#include "weights/scheme.h"

// The arithmetic of compression. A weight is a finite float16 or float32 tensor of rank 2 or more.
namespace transom::compression {

/// The weight is `scale * (data - zero_point)`. Those two have the data's rank, and an element for each block.
struct Quantized {
  int bits;
  /// int8 or uint8, like the zero point.
  Tensor data;
  Tensor scale;
  Tensor zero_point;
};

struct Palettized {
  int bits;
  Tensor indices;
  /// [groups on each axis..., 2 ^ bits].
  Tensor tables;
};

struct Pruned {
  /// uint8, with a 1 for each of the `values`.
  Tensor mask;
  Tensor values;
};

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

/// For each element of a tensor of `shape`, in order, the block that it lies in, of a grid with `counts` blocks on
/// each axis.
void for_each_block(const Ints& shape, const Ints& counts, FunctionRef<void(int64_t element, int64_t block)> visit);

/// The axis on which `counts` has a block for each index, if it has one block on all others.
std::optional<int64_t> channel_axis(const Ints& shape, const Ints& counts);

}  // namespace transom::compression
