#pragma once

#include "formats/coreml/program/write/emitter.h"
#include "transforms/legalize.h"

namespace transom::coreml {

/// Accepts only the forms that are safe on a device. The numbers in its comments are those of docs/coreml.md.
Support supports_op(const Node& node, int version);

void emit_op(Emitter& out, const Node& node);

/// True for anything but an int64 tensor with an element outside int32.
bool fits_int32(const Tensor& tensor);

}  // namespace transom::coreml
