#pragma once

#include "compress/probe.h"

namespace transom::compression {

/// Changes that leave the model's function as it is, and move the outliers of its activations into its weights.
std::vector<Change> smooth_activations(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                                       const Progress& progress);

/// Changes that round the operands of the layers to 8 bits, and the results of convolutions.
std::vector<Change> quantize_activations(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                                         bool is_symmetric, const Progress& progress);

}  // namespace transom::compression
