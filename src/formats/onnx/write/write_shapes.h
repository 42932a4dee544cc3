#pragma once

#include "formats/onnx/write/emitter.h"

namespace transom::onnx {

constexpr int kAllowZeroSince = 14;

/// Writes `x`, of shape `from`, under the shape `to`, with constants for the sizes where that is unambiguous.
void emit_reshape(Emitter& out, const Emitter::Name& x, const Type& from, const Shape& to, const Emitter::Name& result);

}  // namespace transom::onnx
