#pragma once

#include "ir/builder.h"

namespace transom {

/// Constant folding and the algebraic rules, as an interceptor. None of them undoes a decomposition, so they can
/// stay on while a graph is legalized.
std::optional<Values> simplify_node(Builder& b, const Node& node);

Graph simplify(const Graph& graph);

}  // namespace transom
