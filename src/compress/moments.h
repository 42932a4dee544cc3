#pragma once

#include "compress/probe.h"

namespace transom::compression {

/// Sums over the vectors that a weight's rows were multiplied with.
struct InputMoments {
  int64_t count = 0;
  /// The lower triangle of the sum of their outer products.
  std::vector<float> gram;
  std::vector<double> sum;
  /// The same before they were rounded to 8 bits.
  std::vector<double> unrounded_sum;
};

/// Calls `use` once for each weight that is not skipped, with null if nothing is known of its inputs. They are rounded
/// as its entry of `changes` says. A large model is run several times, so that the moments take bounded memory.
void for_each_moments(const std::vector<Function>& functions, const std::vector<Weight>& weights,
                      const std::vector<Change>& changes, const Progress& progress,
                      FunctionRef<void(size_t weight, const InputMoments*)> use);

}  // namespace transom::compression
