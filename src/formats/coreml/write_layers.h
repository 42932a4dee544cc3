#pragma once

#include "formats/coreml/emitter.h"
#include "passes/emit_table.h"

namespace transom::coreml {

/// How the layers of a network are written: those with weights or windows, and the norms.
const EmitTable<Emitter>& layer_rules();

}  // namespace transom::coreml
