#pragma once

#include "ir/builder.h"

namespace transom::compose {

struct BeamSearch {
  int64_t blank = 0;
  int64_t width = 1;
  /// How many of the best to give.
  int64_t count = 1;
};

struct Labellings {
  Value log_probabilities;  ///< [batch, count], the best first
  Value lengths;            ///< [batch, count]
  Value labels;             ///< [batch, count, steps], with zeros beyond each length
};

/// Decodes the log-probabilities of connectionist temporal classification, which are [steps, batch, classes]. Only the
/// first `step_counts` steps of a sample count.
Labellings best_labellings(Builder& b, Value log_probabilities, Value step_counts, const BeamSearch& search);

}  // namespace transom::compose
