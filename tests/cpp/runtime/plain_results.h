#pragma once

#include "ir/graph.h"
#include "support/function_ref.h"

// For testing the planned runtime against the plain kernels.
namespace transom::testing {

/// One plain kernel after another.
Tensors interpret(const Graph& source, const Tensors& inputs);

/// Of those that this machine has.
void for_each_instruction_set(FunctionRef<void()> test);

/// On every instruction set, and for both kinds of `Use`.
void expect_plain_results(const Graph& graph, const Tensors& inputs, double tolerance = 2e-5);

bool uses_kernel(const Graph& graph, std::string_view name);

}  // namespace transom::testing
