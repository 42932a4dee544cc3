#pragma once

#include "ops/builder.h"

namespace transom {

/// Finds a layer norm or a GELU that ends in `op` on these operands, and builds it as one op. Absent if there is none.
///
/// Older exporters write both as arithmetic, which is slower on a device, and whose squares overflow in half precision.
Value recognize_composite(Builder& b, const Op& op, const Values& inputs);

}  // namespace transom
