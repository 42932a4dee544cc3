#pragma once

#include "ir/program.h"

namespace transom {

/// Makes an input of each random draw, after the other inputs and before the states. One whose size depends on data
/// becomes a vector of any length, whose first elements are taken.
void take_noise_as_inputs(Program& program);

/// Dropout is more often left on by accident than on purpose, so it gets a warning.
void note_dropout(Program& program);

}  // namespace transom
