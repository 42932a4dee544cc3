#pragma once

#include "ir/program.h"

namespace transom {

/// Turns the ranges of a program with default sizes into a few enumerated shapes, which include the default and those
/// of the samples. Returns a note that names them, or nothing if there is no range.
std::optional<std::string> choose_fixed_shapes(Program& program, const std::vector<NamedTensors>& samples);

}  // namespace transom
