#pragma once

#include "ir/program.h"
#include "transom/compression.h"

namespace transom {

/// Runs two programs with the same interface once, at the sizes of the samples or else the default ones.
Deviation measure_deviation(const Program& original, const Program& changed, const NamedTensors& samples);

}  // namespace transom
