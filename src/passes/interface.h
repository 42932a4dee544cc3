#pragma once

#include "base/function_ref.h"
#include "ir/graph.h"

namespace transom {

/// Makes the inputs and outputs cross the boundary in the types that `external` gives for them, which may differ in
/// dtype or by axes of size 1. It is given complex types as real ones with a last axis of 2, since no file format
/// that is written has them.
Graph adapt_interface(const Graph& graph, FunctionRef<Type(const Type&)> external);

}  // namespace transom
