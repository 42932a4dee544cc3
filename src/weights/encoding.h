// The compressed forms of a weight. They are what compression makes, what readers find, and what writers store.
#pragma once

#include <optional>
#include <variant>

#include "support/function_ref.h"
#include "tensor/tensor.h"

namespace transom::compression {

/// The weight is `scale * (data - zero_point)`. Those two have the data's rank, and an element for each block.
struct Quantized {
  int bits;
  /// int8 or uint8, like the zero point, with a byte for each element.
  Tensor data;
  Tensor scale;
  Tensor zero_point;
};

struct Palettized {
  int bits;
  /// uint8, with a byte for each element.
  Tensor indices;
  /// [groups on each axis..., 2 ^ bits].
  Tensor tables;
  /// If there are any, they multiply what is looked up, as in a `Quantized`.
  std::optional<Tensor> scales;
};

struct Pruned {
  /// uint8, with a 1 for each of the `values`.
  Tensor mask;
  Tensor values;
};

using Encoding = std::variant<Quantized, Palettized, Pruned>;

/// The tensor that has an element for each of the weight's: its integers, indices or mask.
const Tensor& codes_of(const Encoding& encoding);
Tensor& codes_of(Encoding& encoding);
/// The floats, whose type is the weight's: its scales, tables or values.
const Tensor& floats_of(const Encoding& encoding);
Tensor& floats_of(Encoding& encoding);

/// The number of blocks on each axis that have their own scale or table.
Ints block_counts(const Encoding& encoding);

/// Fails if the parts do not fit each other.
void validate(const Encoding& encoding);

/// The least of 2, 3, 4, 6 and 8 that holds the integers and the zero points.
int fewest_bits(const Quantized& weight);

/// The integers as indices of `weight.bits` bits into a table of integers, for a format without so narrow a type.
Palettized as_table_of_integers(const Quantized& weight);

/// Of its codes and its floats, as a file holds them.
uint64_t stored_bytes(const Encoding& encoding);

/// Nothing if its blocks are not boxes in that shape.
std::optional<Encoding> reshaped(const Encoding& encoding, const Ints& shape);
Encoding transposed(const Encoding& encoding, const Ints& permutation);

/// For each element of a tensor of `shape`, in order, the block that it lies in, of a grid with `counts` blocks on
/// each axis.
void for_each_block(const Ints& shape, const Ints& counts, FunctionRef<void(int64_t element, int64_t block)> visit);
/// The same for the elements from `begin` up to `end`, in runs that each lie in one block.
void for_each_block_run(const Ints& shape, const Ints& counts, int64_t begin, int64_t end,
                        FunctionRef<void(int64_t begin, int64_t end, int64_t block)> visit);

/// The axis on which `counts` has a block for each index, if it has one block on all others.
std::optional<int64_t> channel_axis(const Ints& shape, const Ints& counts);

}  // namespace transom::compression
