#pragma once

#include "ir/graph.h"
#include "transom/options.h"

namespace transom {

/// Whether the options keep an op out of fp16.
bool is_selected(const Node& node, const ConvertOptions& options);

/// Fails if a name in `keep_fp32` matches no op of the graph.
void expect_selections_match(const Graph& graph, const ConvertOptions& options);

}  // namespace transom
