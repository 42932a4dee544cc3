#pragma once

#include "ir/graph.h"

namespace transom {

/// For a target that runs no branch and no loop: replaces those that have an exact form without either, and leaves the
/// others. Nothing if the graph has none.
std::optional<Graph> flatten_control(const Graph& graph);

}  // namespace transom
