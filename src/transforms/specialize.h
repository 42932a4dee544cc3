// Copies of a graph or a region for known sizes or arguments. What then becomes known is carried on: a size that an op
// takes from a constant is that constant, and a branch on a constant is the side that it takes.
#pragma once

#include "ir/builder.h"
#include "shape/bindings.h"

namespace transom {

/// The graph for these values of some of its inputs' sizes.
Graph specialize(const Graph& graph, const Bindings& sizes);

/// Builds a region of the builder's own graph on `arguments`, and returns its results. It may be built several times.
Values inline_specialized(Builder& b, const Region& region, const Values& arguments);

}  // namespace transom
