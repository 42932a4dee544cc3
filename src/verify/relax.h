#pragma once

#include "verify/compare.h"

namespace transom {

/// An export excludes any size at which Python code would have taken a shortcut, such as the one that a position
/// embedding was trained for. This drops such a guard, `a != b`, if the graph gives the original's results at sizes
/// that break it.
void drop_needless_guards(Program& program, const Original& original, const NamedTensors& samples);

}  // namespace transom
