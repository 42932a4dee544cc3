// Conditions on sizes as bool values of a graph, and back.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace transom {

/// A bool scalar that compares two sizes. It is computed at run time even where the symbols' ranges decide it.
Value truth_of(Builder& b, const Condition& condition);

/// The condition, if the bool scalar is a comparison of sizes, or a size that is cast to bool.
std::optional<Condition> condition_of(Value truth);

}  // namespace transom
