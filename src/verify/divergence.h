#pragma once

#include <optional>
#include <string>

#include "runtime/executor.h"
#include "verify/measure.h"

namespace transom {

/// Runs both models again, lines their values up by label, and describes the first source op whose result is beyond
/// the tolerance. Nothing if no value that both have is.
std::optional<std::string> first_divergence(const Executor& source, const Tensors& source_inputs,
                                            const Executor& converted, const Tensors& converted_inputs,
                                            const Measure& measure);

}  // namespace transom
