#pragma once

#include "ir/program.h"

namespace transom {

/// How far the results of a model move when it is changed on purpose.
struct Deviation {
  struct Output {
    std::string name;
    /// The root mean square of the difference, over that of the original. For integers, the share that differ.
    /// Infinite if the shape changes, or a NaN or an infinity is not matched.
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
