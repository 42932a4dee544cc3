#pragma once

#include "compress/layers.h"
#include "support/function_ref.h"

namespace transom::compression {

using Progress = std::function<void(std::string_view)>;

/// A value at the top level of a function.
struct Probe {
  size_t function;
  Value value;
};

/// Runs the functions on their fitting samples, as far as the probes need. `see` gets the position of a probe, and its
/// elements as float32.
void watch(const std::vector<Function>& functions, const std::vector<Probe>& probes, std::string_view step,
           const Progress& progress, FunctionRef<void(size_t, const Tensor&)> see);

}  // namespace transom::compression
