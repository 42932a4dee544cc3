#pragma once

#include "ops/builder.h"

// Exact integer functions. Operands broadcast and share a dtype.
namespace transom::compose {

/// A count that is negative, or as large as the type's width, shifts every bit out.
Value shift_left(Builder& b, Value x, Value count);
/// Copies the sign bit.
Value shift_right(Builder& b, Value x, Value count);

/// Never negative.
Value gcd(Builder& b, Value x, Value y);

}  // namespace transom::compose
