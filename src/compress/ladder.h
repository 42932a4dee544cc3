#pragma once

#include <cstddef>
#include <vector>

namespace transom::compression {

/// All the mixtures of choices that are worth trying, from the smallest model to the best. Each rung gives one weight
/// more room, where that takes off the most cost for each byte.
class Ladder {
 public:
  struct Option {
    double bytes;
    /// Costs of different weights are taken to add up.
    double cost;
  };

  /// For each weight, its options from small to large. It may have none.
  explicit Ladder(const std::vector<std::vector<Option>>& options);

  size_t top() const { return steps_.size(); }
  /// The option of each weight.
  std::vector<size_t> at(size_t rung) const;

 private:
  struct Step {
    size_t weight;
    size_t option;
    double gain;
  };

  size_t weight_count_;
  std::vector<Step> steps_;
};

}  // namespace transom::compression
