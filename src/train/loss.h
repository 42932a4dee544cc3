#pragma once

#include "ops/builder.h"
#include "transom/training.h"

namespace transom::train {

/// What the loss compares `output` with. `has_probabilities` chooses between the two forms of a cross-entropy's.
std::optional<Type> target_type(const Loss& loss, const Type& output, bool has_probabilities);

/// A scalar of float32 or wider. `target` is absent for the identity.
Value build_loss(Builder& b, const Loss& loss, Value output, Value target);

}  // namespace transom::train
