#pragma once

#include "ir/program.h"

namespace transom::coreml {

/// The last pass before an ML Program is written. It puts a legal graph into the forms that Apple's converter writes,
/// which are the ones that devices are tested with.
Graph to_native_forms(const Graph& graph, const Signature& signature, int version, std::optional<Unit> unit);

}  // namespace transom::coreml
