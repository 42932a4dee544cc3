#pragma once

#include <span>

#include "ir/ops/functions.h"

namespace transom::kernels::simd {

/// One elementwise function. Truth values are 0 and 1.
struct Function {
  /// The last two take a scale and a zero point too, and their integers run from 0 to 255.
  enum class Kind : uint8_t { unary, binary, select, round_to_half, hypotenuse, quantize, dequantize };

  Kind kind;
  UnaryFn unary = UnaryFn::neg;
  BinaryFn binary = BinaryFn::add;
};

/// A run of floats, or with a mask of zero, one vector that stands for all of them.
struct Register {
  float* data;
  int64_t mask;
};

struct Step {
  Function function;
  uint8_t result;
  uint8_t operands[3];
};

/// Whether a step can have this function.
bool is_vectorized(const Function& function);

/// Runs the steps in order, each on `count` elements, which are whole vectors.
void run_steps(std::span<const Step> steps, const Register* registers, int64_t count);

void softmax(const float* x, int64_t count, float* result);

/// The products of a recurrent cell, biases included, for `count` units. The gates lie `pitch` apart, in the order of
/// `Cell`.
struct Gates {
  const float* from_input;
  const float* from_hidden;
  int64_t pitch;
  int64_t count;
};

void advance_lstm(const Gates& gates, float* cells, float* next_hidden);
void advance_gru(const Gates& gates, const float* hidden, float* next_hidden);

}  // namespace transom::kernels::simd
