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

/// The total size of the graph's constants.
uint64_t weight_bytes(const Graph& graph);

/// The tensor, if the value is a constant.
const Tensor* constant_of(Value value);
/// The number, if the value is a real constant of one element.
std::optional<double> scalar_of(Value value);
/// The elements of a small integer scalar or vector, if they are known as sizes.
std::optional<Shape> sizes_of(Value value);

}  // namespace transom
