#include "verify/trial.h"

#include <algorithm>

namespace transom {

Tensors Trial::run(const Call& call, size_t state_count) const {
  Tensors outputs;
  for (Tensors inputs : calls) {
    if (!outputs.empty())
      std::ranges::copy(std::span(outputs).last(state_count), std::span(inputs).last(state_count).begin());
    outputs = call(inputs);
  }
  return outputs;
}

}  // namespace transom
