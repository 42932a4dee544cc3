#pragma once

#include "runtime/cpu/kernels/copies.h"

namespace transom::kernels::fast {

/// The steps of an LSTM or a GRU. All but the weight are dense float32.
struct Recurrence {
  View from_input;  ///< [steps, batch, gates * width], with the input's bias
  View weight;      ///< [width, gates * width]
  Place bias;
  View result;  ///< [steps, batch, width]
  /// The first and the last hidden state, as [batch, width], and for an LSTM also the cell state.
  std::vector<Copy> states;
};

std::unique_ptr<Weighted> recurrence(const Recurrence& operands);

}  // namespace transom::kernels::fast
