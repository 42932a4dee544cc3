#pragma once

#include <optional>

#include "ir/builder.h"

namespace transom::compose {

enum class Reduction : uint8_t { none, mean, sum };

/// Stays finite where log(softmax(x)) would give -inf.
Value log_softmax(Builder& b, Value x, int64_t axis);

/// The losses of the samples, and how much each counts.
struct Losses {
  Value values;
  Value weights;  ///< absent if all count alike

  /// A mean divides by the sum of the weights.
  Value reduced(Builder& b, Reduction reduction) const;
};

/// The sum of all elements, with rank 0.
Value total(Builder& b, Value x);

/// Minus the weighted log-probability of each target's class. The classes are axis 1, or the only axis.
/// `class_weights` may be absent. A target that equals `ignored` has neither loss nor weight.
Losses negative_log_likelihood(Builder& b, Value log_probabilities, Value targets, Value class_weights,
                               std::optional<int64_t> ignored);

/// Connectionist temporal classification: for each sample, minus the log-probability of all paths through
/// [steps, batch, classes] that spell its row of `labels`. Only the first `step_counts` steps and `label_counts` labels
/// count.
Value connectionist_loss(Builder& b, Value log_probabilities, Value step_counts, Value labels, Value label_counts,
                         int64_t blank);

}  // namespace transom::compose
