#pragma once

#include "ops/builder.h"

// The activations that both of Core ML's formats have, and that the graph has no op for.
namespace transom::coreml {

/// In the order of both formats.
enum class GeluMode : uint8_t { exact, tanh, sigmoid };

inline Value gelu(Builder& b, Value x, GeluMode mode) {
  if (mode == GeluMode::sigmoid) return b.mul(x, b.unary(UnaryFn::sigmoid, b.mul(x, 1.702)));
  return b.unary(mode == GeluMode::exact ? UnaryFn::gelu : UnaryFn::gelu_tanh, x);
}

/// alpha x + beta, without the steps that change nothing.
inline Value affine(Builder& b, Value x, double alpha, double beta) {
  const Value scaled = alpha == 1 ? x : b.mul(x, alpha);
  return beta == 0 ? scaled : b.add(scaled, beta);
}

inline Value scaled_tanh(Builder& b, Value x, double alpha, double beta) {
  return b.mul(b.unary(UnaryFn::tanh, b.mul(x, beta)), alpha);
}

inline Value clamped_relu(Builder& b, Value x, double alpha, double beta) {
  return b.min(b.build(Activation{ActivationFn::leaky_relu, alpha}, {x}), beta);
}

inline Value thresholded_relu(Builder& b, Value x, double alpha) { return b.select(b.less(x, alpha), 0, x); }

inline Value softsign(Builder& b, Value x) { return b.div(x, b.add(b.abs(x), 1)); }

// The parameters of these two broadcast.
inline Value prelu(Builder& b, Value x, Value alpha) { return b.select(b.less(x, 0), b.mul(x, alpha), x); }

inline Value parametric_softplus(Builder& b, Value x, Value alpha, Value beta) {
  return b.mul(b.unary(UnaryFn::softplus, b.mul(x, beta)), alpha);
}

/// Of floats as well as integers.
inline Value floor_quotient(Builder& b, Value x, Value y) {
  return is_float(x.dtype()) ? b.floor(b.div(x, y)) : b.floor_div(x, y);
}

}  // namespace transom::coreml
