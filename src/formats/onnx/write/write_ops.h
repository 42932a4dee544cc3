#pragma once

#include "formats/onnx/write/emitter.h"
#include "transforms/legalize.h"

namespace transom::onnx {

/// Accepts only what ONNX Runtime's CPU kernels can run, which is less than the specification allows.
Support supports_op(const Node& node, int opset);

void emit_op(Emitter& out, const Node& node);

}  // namespace transom::onnx
