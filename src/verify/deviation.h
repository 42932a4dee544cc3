#pragma once

#include "ir/program.h"

namespace transom {

/// How far the results of a model move when it is changed on purpose.
struct Deviation {
  struct Output {
    std::string name;
    /// `Distance::overall`. Infinite if the shape changes.
    double error;
  };

  /// As in a `Check`.
  std::string sizes;
  std::string samples;
  std::vector<Output> outputs;
};

/// Runs two programs with the same interface once, at the sizes of the samples or else the default ones.
Deviation measure_deviation(const Program& original, const Program& changed, const NamedTensors& samples);

}  // namespace transom
