#pragma once

#include "formats/coreml/program/write/emitter.h"
#include "transforms/legalize.h"

namespace transom::coreml {

/// Accepts only the forms that are safe on a device. The numbers in its comments are those of docs/coreml.md.
Support supports_op(const Node& node, int version);

void emit_op(Emitter& out, const Node& node);

}  // namespace transom::coreml
