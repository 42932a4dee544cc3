#pragma once

#include <optional>

#include "transforms/half/roles.h"

namespace transom::half {

/// What runs of a float32 graph have shown of one value.
struct Measurement {
  /// Of its finite elements, in all runs.
  Interval range;
  /// The least root mean square that it had in a run, not counting runs in which it was all zeros.
  double faintest = Interval::kInfinity;
  /// False if it stayed as large when the inputs became several times longer.
  bool may_grow = true;
};

/// What is known of a graph's values before they are narrowed.
struct Evidence {
  /// For each input, the values that the model is to be safe for.
  std::vector<Interval> inputs;
  /// By the ids of the values, except those that are only moved. Empty if the graph was not run.
  std::vector<std::optional<Measurement>> measured;
  /// Those of the run with the most elements.
  Bindings measured_sizes;
};

/// How large and how small each value can be expected to get.
///
/// Before the first product with weights, interval analysis gives a bound that holds for all inputs within the
/// evidence's ranges. After it such a bound is far too wide to act on, so the analysis starts afresh at each op from
/// what was measured there, with a margin, and grown to the largest sizes.
class Magnitudes {
 public:
  Magnitudes(const Graph& graph, const Roles& roles, const Evidence& evidence, ConstantRanges& constants);

  /// The range that `user` has to expect of one of its operands or results.
  const Interval& range(Value value, const Node& user) const;
  /// Nothing if the value was not measured.
  std::optional<double> faintest(Value value) const { return faintest_[value.id()]; }

 private:
  Interval anchored(Value value, const Interval& propagated) const;

  const Roles& roles_;
  const Evidence& evidence_;
  /// How many times the largest inputs exceed the measured ones.
  double most_growth_ = 1;
  Bounds proven_;
  Bounds proven_at_measured_sizes_;
  Bounds likely_;
  std::vector<std::optional<double>> faintest_;
};

}  // namespace transom::half
