#pragma once

#include "compress/probe.h"

namespace transom::compression {

struct Calibrated {
  /// One for each function.
  std::vector<Graph> graphs;
  std::vector<WeightRecord> weights;
  int quantized_activations = 0;
};

/// Fails for a goal that makes no sense.
void validate(const Goal& goal);

/// Compresses the functions' weights and activations. It only holds them to a limit if it is to choose the bits.
Calibrated calibrate(const std::vector<Function>& functions, const Goal& goal, const Progress& progress);

}  // namespace transom::compression
