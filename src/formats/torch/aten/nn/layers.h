#pragma once

#include "formats/torch/aten/call.h"

// What several families of layers have in common.
namespace transom::torch {

/// Runs `apply` on [batch, channels, spatial...], giving an image without a batch axis one for the while.
Value batched(Builder& b, Value x, int64_t spatial, FunctionRef<Value(Value)> apply);

/// One size for each of `count` axes. A single entry serves them all.
Shape sizes_per_axis(Call& c, std::string_view name, int64_t count);

/// Half-precision data is summed in float32, as PyTorch does.
Value widened(Builder& b, Value x);

/// The p-norm over `axes`, which are kept.
Value p_norm(Builder& b, Value x, double p, const Ints& axes);

/// The p-norm of `x - y + eps` over the last axis, which is dropped.
Value pairwise_distance(Builder& b, Value x, Value y, double p, double eps);

/// Stands for a result that only the backward pass reads.
Value saved_for_backward(Builder& b, DType dtype);

/// The share that a dropout drops in this reading, which is 0 in evaluation.
double dropped_share(const Builder& b, double probability, bool training);

/// The operand of a dynamically quantized layer. A reduced range has 7 bits.
Value dynamically_quantized(Builder& b, Value x, bool reduces_range);

/// An enum that ATen passes as its number, from 0 to `last`.
template <class Enum>
Enum numbered(Call& c, std::string_view name, Enum last) {
  const int64_t code = c.integer(name);
  check(code >= 0 && code <= static_cast<int64_t>(last), "there is no {} {}", name, code);
  return static_cast<Enum>(code);
}

}  // namespace transom::torch
