#pragma once

#include "ir/builder.h"

namespace transom {

/// Finds a layer norm, an RMS norm or a GELU that ends in `op` on these operands, and builds it as one op. Absent if
/// there is none.
///
/// Models and older exporters write these as arithmetic, which is slower on a device, and whose squares overflow in
/// half precision.
Value recognize_composite(Builder& b, const Op& op, const Values& inputs);

/// The product of `weights` and `value` as an attention, if the weights are a softmax of products. Otherwise absent.
Value recognize_attention(Builder& b, Value weights, Value value);

}  // namespace transom
