#pragma once

#include "ir/graph.h"

// Ops that make tensors from nothing, or sizes from tensors.
namespace transom {

struct Constant {
  Tensor value;
  TRANSOM_OP("constant", value);
};

/// Sizes as an integer vector, or one size as a scalar. Arithmetic on these folds as it is built.
struct Sizes {
  Shape values;
  DType dtype = DType::i64;
  bool scalar = false;
  TRANSOM_OP("sizes", values, dtype, scalar);
};

/// 0, 1, ..., length - 1, as int64.
struct Iota {
  Dim length;
  TRANSOM_OP("iota", length);
};

/// Gives the new symbol `size` the value of a one-element integer tensor, and returns that tensor.
struct Item {
  static constexpr bool kDefinesSizes = true;
  Dim size;
  TRANSOM_OP("item", size);
};

enum class Distribution : uint8_t { uniform, normal };
template <>
std::span<const std::string_view> enum_names<Distribution>();

/// float32 numbers in [0, 1), or standard normal ones, which are new each time that the node runs.
struct Random {
  static constexpr int64_t kNoSeed = -1;

  Distribution distribution = Distribution::uniform;
  Shape shape;
  /// Only nodes with the same stream are the same draw.
  int64_t stream = 0;
  /// With a seed, each session goes through the same series of draws.
  int64_t seed = kNoSeed;
  TRANSOM_OP("random_*", distribution, shape, stream, seed);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The total size of the graph's constants.
uint64_t weight_bytes(const Graph& graph);

/// The tensor, if the value is a constant.
const Tensor* constant_of(Value value);
/// The number, if the value is a real constant of one element.
std::optional<double> scalar_of(Value value);
/// The elements of a small integer scalar or vector, if they are known as sizes.
std::optional<Shape> sizes_of(Value value);

}  // namespace transom
