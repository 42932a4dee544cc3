#pragma once

#include "ir/graph.h"

namespace transom {

/// A simpler value for a node that is about to be added, or an absent one.
///
/// These are the rules that always pay and read no weights: identities vanish, chains of views merge, and
/// arithmetic on sizes folds. Each leaves fewer ops between the result and the inputs, so they terminate.
Value canonicalize(Builder& b, const Node& node);

/// Whether every value of `from` survives a cast to `to`.
bool casts_losslessly(DType from, DType to);

}  // namespace transom
