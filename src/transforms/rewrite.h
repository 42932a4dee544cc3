#pragma once

#include <functional>

#include "ir/builder.h"

// A pass never edits a graph. It copies one into a builder, node by node, and builds something else where it wants
// a change. Types are inferred again on the way, and `finish` drops what is no longer used, so every pass is linear.
namespace transom {

/// Given a node of the old graph and its operands in the new one, builds results of the same types.
/// Nothing means that the node is copied.
using NodeRewrite = std::function<std::optional<Values>(Builder&, const Node& old, const Values& inputs)>;

/// Gives the builder inputs of the same types as `graph` has.
Values copy_inputs(Builder& b, const Graph& graph);

/// Builds `graph` on `inputs`, carrying over guards, locations and labels, and returns its outputs.
/// `rewrite` is offered the nodes of the top level, and those of nested regions too if `into_regions`.
Values inline_graph(Builder& b, const Graph& graph, const Values& inputs, const NodeRewrite& rewrite = {},
                    bool into_regions = true);

/// Builds a region of the builder's own graph again, on `arguments`, and returns its results.
Values inline_region(Builder& b, const Region& region, const Values& arguments);

/// A copy of `graph` with the same inputs, made through an interceptor and a rewrite.
Graph rebuild(const Graph& graph, Builder::Interceptor interceptor, const NodeRewrite& rewrite = {},
              bool into_regions = true);

/// `results` in the dtypes that `node` gives.
Values cast_results(Builder& b, Values results, const Node& node);

}  // namespace transom
