#pragma once

#include <map>

#include "transforms/half/rules.h"

namespace transom {

/// The source ops that have to stay in float32, beyond those that the rules keep.
using Exemptions = std::map<const Location*, half::Reason>;

/// The errors above which it is worth paying each price.
struct CalibrationGoals {
  /// Ops before the first layer or after the last cost next to nothing.
  double free_ops = 0;
  /// Those between layers cut the model in two on the Neural Engine.
  double inner_ops = 0;
  /// Those with weights make the file larger too.
  double weights = 0;
};

/// Adds to `exempt` until the error meets the goals, or nothing more helps. `error` is what it is now, and
/// `error_with` narrows and runs the model.
///
/// `graph`, which is in float32, is run on `inputs` to see how much each op loses in float16 by itself. Those that lose
/// the most are exempted first, then what feeds them, and those with weights last.
void calibrate(const Graph& graph, const half::Roles& roles, const Tensors& inputs, const CalibrationGoals& goals,
               double error, FunctionRef<double(const Exemptions&)> error_with, Exemptions& exempt);

}  // namespace transom
