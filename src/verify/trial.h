#pragma once

#include <functional>

#include "ir/program.h"
#include "transom/report.h"

namespace transom {

/// Calls a model once. It throws an `Error` if the model refuses the inputs.
using Call = std::function<Tensors(const Tensors& inputs)>;

/// A loop on data need not end for values that were made up, or disturbed.
constexpr int64_t kMostTrialIterations = 1 << 14;

/// Inputs, with what the source gives for them.
struct Trial {
  /// Its description. If there are no expected results, `detail` says why.
  Check check;
  Bindings sizes;
  /// The inputs of each call. From the second on, the states among them are replaced by those of the call before.
  std::vector<Tensors> calls;
  /// Of the last call. They may end before the states.
  Tensors expected;
  /// Whether they come from the source's graph, and not from a live model.
  bool is_from_graph = false;
  /// Whether its values were made far larger or smaller than any that the model is known to get.
  bool is_extreme = false;

  bool has_results() const { return !expected.empty(); }
  /// The results of the last call.
  Tensors run(const Call& call, size_t state_count) const;
};

}  // namespace transom
