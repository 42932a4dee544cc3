#pragma once

#include "formats/coreai/write/function_builder.h"

namespace transom::coreai {

/// Computes a high-level op from primitive ones. `in` are the arguments of its region, which stand for its operands.
ValueId decompose(FunctionBuilder& f, std::string_view op, const ValueIds& in, const ValueType& result);

}  // namespace transom::coreai
