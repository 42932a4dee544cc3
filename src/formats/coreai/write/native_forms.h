#pragma once

#include "ir/program.h"

namespace transom::coreai {

/// Puts together what Apple has composites for, and joins the updates of each state.
Graph to_native_forms(const Graph& graph, const Signature& signature);

}  // namespace transom::coreai
