#pragma once

#include "kernels/fast/kernel.h"

namespace transom::kernels::fast {

/// The steps of an LSTM or a GRU. All but the weight are dense float32.
struct Recurrence {
  View from_input;  ///< [steps, batch, gates * width], with the input's bias
  View weight;      ///< [width, gates * width]
  Place bias;
  View hidden;                  ///< [batch, width]: the first state, which becomes the last
  std::optional<Place> memory;  ///< likewise, for an LSTM
  View result;                  ///< [steps, batch, width]
};

std::unique_ptr<Weighted> recurrence(const Recurrence& operands);

}  // namespace transom::kernels::fast
