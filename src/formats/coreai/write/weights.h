#pragma once

#include "formats/coreai/write/function_builder.h"

namespace transom::coreai {

/// A constant, or for a compressed weight the op that decodes it.
ValueId emit_weight(FunctionBuilder& out, const Tensor& value);

}  // namespace transom::coreai
