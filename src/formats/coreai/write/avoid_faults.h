// Exact rewrites around what has failed on devices. They take a legal graph and give one.
#pragma once

#include "ir/program.h"

namespace transom::coreai {

/// Compares in floats wherever a comparison of integers becomes a float mask. Nothing if there is none.
std::optional<Graph> compare_masks_in_floats(const Graph& graph);

/// Writes to a state through a mask wherever the position is computed from data. Nothing if there is no such write.
std::optional<Graph> blend_state_writes(const Graph& graph, const Signature& signature);

/// For the Neural Engine: a softmax as its arithmetic (rule 13), and so a norm over channels, which has no composite.
Graph spell_out_layers(const Graph& graph);

}  // namespace transom::coreai
