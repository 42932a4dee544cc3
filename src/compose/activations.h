#pragma once

#include "ir/builder.h"

// The activations that several formats have, and that the graph has no op for.
namespace transom::compose {

inline Value softsign(Builder& b, Value x) { return b.div(x, b.add(b.abs(x), 1)); }

inline Value mish(Builder& b, Value x) { return b.mul(x, b.unary(UnaryFn::tanh, b.unary(UnaryFn::softplus, x))); }

/// x sigmoid(alpha x)
inline Value swish(Builder& b, Value x, double alpha) {
  return alpha == 1 ? b.unary(UnaryFn::silu, x) : b.mul(x, b.unary(UnaryFn::sigmoid, b.mul(x, alpha)));
}

/// alpha tanh(beta x)
inline Value scaled_tanh(Builder& b, Value x, double alpha, double beta) {
  return b.mul(b.unary(UnaryFn::tanh, b.mul(x, beta)), alpha);
}

/// The slope broadcasts.
inline Value prelu(Builder& b, Value x, Value slope) { return b.select(b.less(x, 0), b.mul(x, slope), x); }

}  // namespace transom::compose
