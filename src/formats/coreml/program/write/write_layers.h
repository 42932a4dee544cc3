#pragma once

#include "export/emit_table.h"
#include "formats/coreml/program/write/emitter.h"

namespace transom::coreml {

/// How the layers of a network are written: those with weights or windows, and the norms.
const EmitTable<Emitter>& layer_rules();

}  // namespace transom::coreml
