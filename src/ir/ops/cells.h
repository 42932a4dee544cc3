#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace transom {

/// One direction of a recurrent layer, with every variation that a format has. Only the two weights must be given.
struct RecurrentLayer {
  using Function = std::function<Value(Builder&, Value)>;

  Cell cell = Cell::tanh;
  Value input_weight;   ///< [gates * width, features], with the gates in the order that `Cell` states
  Value hidden_weight;  ///< [gates * width, width of the hidden state]
  Value input_bias;
  Value hidden_bias;
  Value peepholes;   ///< of an LSTM: [3 * width], for the input, output and forget gates
  Value projection;  ///< of an LSTM: [width of the hidden state, width]

  // Leave these empty where they are the usual ones, so that a target's own op can be used.
  Function gate;       ///< sigmoid
  Function candidate;  ///< tanh; the only function of a plain cell
  Function output;     ///< tanh; what an LSTM applies to its cell state
  Function operand;    ///< nothing; what is done to all of x, and to each hidden state, before its product

  std::optional<double> clip;        ///< bounds the sum that goes into each gate and the candidate
  std::optional<double> state_clip;  ///< bounds an LSTM's cell state
  bool couples_gates = false;        ///< an LSTM's forget gate is one minus its input gate
  bool resets_first = false;         ///< a GRU's reset gate scales the hidden state, before the product

  /// Whether `Recurrent` computes this.
  bool is_plain() const;
};

/// The hidden state, and an LSTM's cell state, after one step on x, which is [batch, features].
Values step_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state);

/// The results of `Recurrent`, from a loop. With `lengths`, the states of a sequence stop changing where it ends.
Values loop_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, Value lengths = {});

/// The same without a loop, for a fixed number of steps.
Values unroll_cell(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, Value lengths = {});

}  // namespace transom
