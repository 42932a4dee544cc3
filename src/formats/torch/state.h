// What both PyTorch readers say of a model that changes its own weights or its inputs.
#pragma once

#include <set>
#include <span>
#include <string>

#include "ir/graph.h"

namespace transom::torch {

/// A weight that one call changes and the next one reads is state, without which later calls would be wrong.
/// `probe` is the model read again with those weights as the inputs `probed`.
void expect_no_state(const Graph& probe, std::span<const Value> probed, const std::set<std::string>& names);

std::string state_refusal(const std::set<std::string>& names);
std::string dropped_updates_warning(const std::set<std::string>& names);
std::string changed_input_warning(std::string_view input);

}  // namespace transom::torch
