#include "reference/recurrent.h"

#include <algorithm>
#include <cmath>

#include "reference/kernels/elementwise.h"
#include "reference/kernels/gemm.h"

namespace transom {
namespace {

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

/// Advances one sequence by a step, given the products of its input and its hidden state with their weights.
template <class T>
void advance(Cell cell, int64_t width, const T* from_input, const T* from_hidden, T* hidden, T* memory) {
  for (int64_t i = 0; i < width; ++i) {
    const auto sum = [&](int gate) { return from_input[gate * width + i] + from_hidden[gate * width + i]; };
    switch (cell) {
      case Cell::tanh: hidden[i] = std::tanh(sum(0)); break;
      case Cell::relu: hidden[i] = std::max<T>(sum(0), 0); break;
      case Cell::gru: {
        const T fresh = std::tanh(from_input[2 * width + i] + sigmoid(sum(1)) * from_hidden[2 * width + i]);
        hidden[i] = fresh + sigmoid(sum(0)) * (hidden[i] - fresh);
        break;
      }
      case Cell::lstm:
        memory[i] = sigmoid(sum(2)) * memory[i] + sigmoid(sum(0)) * std::tanh(sum(3));
        hidden[i] = sigmoid(sum(1)) * std::tanh(memory[i]);
        break;
    }
  }
}

Tensor affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Ints shape = x.shape();
  shape.back() = weight.shape()[0];
  Tensor out(x.dtype(), shape);
  kernels::matmul(x, weight, false, true, out);
  kernels::binary(BinaryFn::add, out, bias, out);
  return out;
}

template <class T>
Tensors run_as(Cell cell, const Tensors& in) {
  const int64_t steps = in[0].shape()[0];
  const int64_t batch = in[0].shape()[1];
  const int64_t width = in[2].shape()[1];
  Tensors results{Tensor(in[0].dtype(), {steps, batch, width})};
  for (size_t state = 5; state < in.size(); ++state) {
    Tensor& copy = results.emplace_back(in[state].dtype(), in[state].shape());
    std::copy_n(in[state].data<T>(), copy.size(), copy.mutable_data<T>());
  }
  if (results[0].size() == 0) return results;

  const int64_t rows = width * gate_count(cell);
  const Tensor from_inputs = affine(in[0], in[1], in[3]);
  T* hidden = results[1].mutable_data<T>();
  T* memory = results.back().mutable_data<T>();
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor from_hidden = affine(results[1], in[2], in[4]);
    for (int64_t n = 0; n < batch; ++n) {
      advance(cell, width, from_inputs.data<T>() + (step * batch + n) * rows, from_hidden.data<T>() + n * rows,
              hidden + n * width, memory + n * width);
    }
    std::copy_n(hidden, batch * width, results[0].mutable_data<T>() + step * batch * width);
  }
  return results;
}

}  // namespace

Tensors run_recurrent(Cell cell, const Tensors& operands) {
  return operands[0].dtype() == DType::f64 ? run_as<double>(cell, operands) : run_as<float>(cell, operands);
}

}  // namespace transom
