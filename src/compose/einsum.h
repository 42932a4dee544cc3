#pragma once

#include <string_view>

#include "ir/builder.h"

namespace transom::compose {

/// NumPy's einsum, as transposes, sums and matrix products, contracting from the left. Operands share a dtype.
Value einsum(Builder& b, std::string_view equation, const Values& operands);

/// The elements [i, i + offset] of two axes. Those axes are dropped, and the diagonal becomes the last one.
Value diagonal(Builder& b, Value x, int64_t first_axis, int64_t second_axis, int64_t offset);

}  // namespace transom::compose
