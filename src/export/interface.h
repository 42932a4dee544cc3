#pragma once

#include "export/guard_checks.h"
#include "support/function_ref.h"

namespace transom {

/// Makes the inputs and outputs cross the boundary in the types that `external` gives for them, which may differ in
/// dtype or by axes of size 1. It is given complex types as real ones with a last axis of 2, since no file format
/// that is written has them.
Graph adapt_interface(const Graph& graph, FunctionRef<Type(const Type&)> external);

/// The same for a whole program, which is also made to fail wherever its guards do not hold.
Graph adapt_interface(const Program& program, SizeLimits limits, FunctionRef<Type(const Type&)> external);

}  // namespace transom
