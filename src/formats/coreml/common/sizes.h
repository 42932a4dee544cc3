#pragma once

#include "import/computed_sizes.h"

namespace transom::coreml {

/// What a 0 in a reshape's target stands for: the size of the operand's axis at that place, counted from the end.
/// A -1 is inferred.
Value reshape_to(Builder& b, Value x, Value target);

}  // namespace transom::coreml
