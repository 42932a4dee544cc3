#pragma once

#include "ir/builder.h"
#include "transom/training.h"

namespace transom::train {

/// What the loss compares `output` with. `has_probabilities` chooses between the two forms of a cross-entropy's.
std::optional<Type> target_type(const Loss& loss, const Type& output, bool has_probabilities);

struct BuiltLoss {
  Value value;
  /// What a mean was divided by, as a float64 scalar. It is 1 for a sum.
  Value terms;
};

/// A scalar of float32 or wider. `target` is absent for the identity.
BuiltLoss build_loss(Builder& b, const Loss& loss, Value output, Value target);

}  // namespace transom::train
