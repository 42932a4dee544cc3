// Other ways to write single ops, which keep them on the engine or clear of its faults.
#pragma once

#include "ir/graph.h"

namespace transom::engine {

/// For functions that the engine lacks or gets wrong, and for a lookup of a few places in a layer's result.
Graph use_native_arithmetic(const Graph& graph);

/// Masks scores with a finite number, since the engine has its own arithmetic of infinities.
Graph use_finite_masks(const Graph& graph);

/// Holds the weights of a long attention larger during their product, which would flush the small ones to zero.
Graph lift_attention_weights(const Graph& graph);

/// After narrowing: avoids the coarse tables of activations, and between layers computes conditions in float16 and pads
/// channels by concatenating.
Graph use_native_half_ops(const Graph& graph);

/// Puts first what has to run elsewhere and needs no layer, so that all the rest follows in one piece.
void move_preparation_to_front(Graph& graph);

}  // namespace transom::engine
