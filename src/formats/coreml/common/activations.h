#pragma once

#include "compose/activations.h"

// The activations that only Core ML has, in both of its formats.
namespace transom::coreml {

/// In the order of both formats.
enum class GeluMode : uint8_t { exact, tanh, sigmoid };

inline Value gelu(Builder& b, Value x, GeluMode mode) {
  if (mode == GeluMode::sigmoid) return compose::swish(b, x, 1.702);
  return b.unary(mode == GeluMode::exact ? UnaryFn::gelu : UnaryFn::gelu_tanh, x);
}

/// alpha x + beta, without the steps that change nothing.
inline Value affine(Builder& b, Value x, double alpha, double beta) {
  const Value scaled = alpha == 1 ? x : b.mul(x, alpha);
  return beta == 0 ? scaled : b.add(scaled, beta);
}

inline Value clamped_relu(Builder& b, Value x, double alpha, double beta) {
  return b.min(b.build(Activation{ActivationFn::leaky_relu, alpha}, {x}), beta);
}

inline Value thresholded_relu(Builder& b, Value x, double alpha) { return b.select(b.less(x, alpha), 0, x); }

/// The parameters broadcast.
inline Value parametric_softplus(Builder& b, Value x, Value alpha, Value beta) {
  return b.mul(b.unary(UnaryFn::softplus, b.mul(x, beta)), alpha);
}

/// Of floats as well as integers.
inline Value floor_quotient(Builder& b, Value x, Value y) {
  return is_float(x.dtype()) ? b.floor(b.div(x, y)) : b.floor_div(x, y);
}

}  // namespace transom::coreml
