#pragma once

#include "export/cuts.h"

namespace transom {

/// The programs that `cuts` divide one into. Each takes the inputs of the whole that it needs, and outputs of earlier
/// parts, by their names. Each output and each state of the whole is in one part.
std::vector<Program> cut_into_parts(const Layers& layers, const std::vector<size_t>& cuts);

/// One graph with the interface of `whole`, which runs the parts as an app would.
Program chain(const Program& whole, const std::vector<Program>& parts);

}  // namespace transom
