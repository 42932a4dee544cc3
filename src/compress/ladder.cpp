#include "compress/ladder.h"

#include <algorithm>
#include <limits>

namespace transom::compression {

Ladder::Ladder(const std::vector<std::vector<Option>>& options) : weight_count_(options.size()) {
  for (size_t weight = 0; weight < options.size(); ++weight) {
    const std::vector<Option>& own = options[weight];
    // Along the lower convex hull the gains fall, so sorting keeps each weight's steps in order.
    double ceiling = std::numeric_limits<double>::infinity();
    for (size_t from = 0; from + 1 < own.size(); from = steps_.back().option) {
      Step best{weight, from + 1, 0};
      for (size_t to = from + 1; to < own.size(); ++to) {
        const double gain = (own[from].cost - own[to].cost) / std::max(own[to].bytes - own[from].bytes, 1.0);
        if (gain > best.gain) best = {weight, to, gain};
      }
      ceiling = best.gain = std::min(best.gain, ceiling);
      steps_.push_back(best);
    }
  }
  std::ranges::stable_sort(steps_, std::greater(), &Step::gain);
}

std::vector<size_t> Ladder::at(size_t rung) const {
  std::vector<size_t> chosen(weight_count_);
  for (size_t i = 0; i < rung; ++i) chosen[steps_[i].weight] = steps_[i].option;
  return chosen;
}

}  // namespace transom::compression
