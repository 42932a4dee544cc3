// Ops that the user defines. Like PyTorch's own registry of ops, this one serves the whole process.
#pragma once

#include <functional>

#include "formats/torch/aten/table.h"

namespace transom::torch {

struct CustomCall {
  /// As the model calls it, spelled as in the ATen table: "add_", "mine.op".
  std::string_view op;
  /// Whether this is the in-place variant of the op that was defined. The result is written back for it.
  bool in_place;
  const std::vector<NamedArgument>& arguments;
};

using CustomOp = std::function<Argument(Builder&, const CustomCall&)>;

/// `name` is in lower case. It wins over the ATen table. If it has no namespace, it also serves the ops of that name in
/// other namespaces that have no definition of their own. An empty `op` removes the definition.
void define_custom_op(const std::string& name, CustomOp op);

/// `is_supported` and `call_op` for the ops that a model calls, which may be the user's.
bool can_read_op(std::string_view name);
Argument read_op(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                 const ResultHints& hints);

/// Advice that ends in Python code to start a definition from. `op` is as in a location: "aten.add", "mine.op".
std::string how_to_define(std::string_view op);

}  // namespace transom::torch
