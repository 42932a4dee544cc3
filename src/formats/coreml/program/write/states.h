#pragma once

#include "export/value_names.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

/// Makes states of the last `count` inputs of a function, whose last `count` outputs are their new values.
void bind_states(Block& main, size_t count, ValueNames& names);

}  // namespace transom::coreml
