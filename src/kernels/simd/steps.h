#pragma once

#include <span>

#include "kernels/elementwise.h"

namespace transom::kernels::simd {

/// One elementwise function. Truth values are 0 and 1.
struct Function {
  enum class Kind : uint8_t { unary, binary, select, round_to_half, hypotenuse };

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

/// Advances a recurrent cell. `from_input` and `from_hidden` hold the products for one gate after another, in the order
/// of `Cell`, biases included.
void advance_lstm(int64_t width, const float* from_input, const float* from_hidden, float* hidden, float* memory);
void advance_gru(int64_t width, const float* from_input, const float* from_hidden, float* hidden);

}  // namespace transom::kernels::simd
