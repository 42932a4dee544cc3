#pragma once

#include <optional>
#include <string>

#include "runtime/executor.h"
#include "verify/measure.h"

namespace transom {

struct LayerError {
  /// The source op, with its module and line.
  std::string place;
  LocationPtr location;
  double error;
};

/// Runs both models again, lines their values up by label, and measures each that both have, in the source's order.
std::vector<LayerError> layer_errors(const Executor& source, const Tensors& source_inputs, const Executor& converted,
                                     const Tensors& converted_inputs, const Standard& standard);

}  // namespace transom
