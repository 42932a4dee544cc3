#pragma once

#include "ir/builder.h"

// Exact integer functions. Operands broadcast and share a dtype.
namespace transom::compose {

/// A count that is negative, or as large as the type's width, shifts every bit out.
Value shift_left(Builder& b, Value x, Value count);
/// Copies the sign bit.
Value shift_right(Builder& b, Value x, Value count);

/// x * y mod `modulus`, for x and y in [0, modulus), in steps that stay within `largest`. Absent if the modulus is too
/// large for that.
Value multiply_modulo(Builder& b, Value x, Value y, const Dim& modulus, int64_t largest);

/// Never negative.
Value gcd(Builder& b, Value x, Value y);

}  // namespace transom::compose
