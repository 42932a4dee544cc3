#pragma once

#include "ir/builder.h"

namespace transom::compose {

/// Applies `step` to `state` `count` times. It gets the round as an int64 scalar, and must keep the state's types.
/// A small fixed count is unrolled, and any other becomes a loop.
Values iterate(Builder& b, const Dim& count, Values state, FunctionRef<Values(Value round, const Values&)> step);

/// How often the largest value of `size` can be halved before nothing is left.
int64_t halvings(const Dim& size);

}  // namespace transom::compose
