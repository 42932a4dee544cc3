#pragma once

#include "ir/builder.h"

// Running results along an axis, in a number of steps that grows with the logarithm of its length.
namespace transom::compose {

/// Element i becomes the combination of the elements up to i. `combine(earlier, later)` is elementwise and associative.
/// The tensors of `items` have one shape.
Values scan(Builder& b, Values items, int64_t axis, FunctionRef<Values(const Values&, const Values&)> combine);

Value cumulative_product(Builder& b, Value x, int64_t axis);
Value cumulative_log_sum_exp(Builder& b, Value x, int64_t axis);
/// The running maximum or minimum, and the last position that has it. NaN wins.
Values cumulative_extreme(Builder& b, Value x, int64_t axis, bool largest);

}  // namespace transom::compose
