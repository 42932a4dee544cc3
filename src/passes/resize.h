#pragma once

#include "ops/builder.h"

namespace transom {

/// Builds a region again on `arguments`, with each size in it translated, and returns its results. A value from around
/// the region stands for itself. Passes never change sizes, so `inline_graph` cannot do this.
Values inline_resized(Builder& b, const Region& region, const Values& arguments,
                      FunctionRef<Dim(const Dim&)> translate);

/// A copy of a region of the builder's own graph, in which the sizes that depend on data are new symbols. So it may run
/// on other data than the original.
Values inline_with_new_symbols(Builder& b, const Region& region, const Values& arguments);

}  // namespace transom
