#pragma once

#include "ir/builder.h"

namespace transom {

/// A transpose or a slice that reads from before an earlier transpose, which so is not needed. Otherwise absent.
/// It looks through a reshape that only adds or drops axes of size 1, as PyTorch's attention has between them.
Value skip_transpose(Builder& b, const Op& op, const Values& inputs);

/// The sizes that are not 1.
Shape without_unit_axes(const Shape& shape);

}  // namespace transom
