#pragma once

#include "ir/builder.h"

namespace transom {

/// A copy of `graph` in which each op that has no gradient of its own is decomposed, if it can be.
Graph to_differentiable(const Graph& graph);

/// Reverse-mode differentiation of values in the builder's graph. Builds the gradient of `loss`, a real scalar, with
/// respect to each of `sources`. It is absent where the loss does not depend on the source.
///
/// The gradient of a complex number has those of its two parts as its parts. At a kink it is one of the subgradients.
Values gradients(Builder& b, Value loss, const Values& sources);

}  // namespace transom
