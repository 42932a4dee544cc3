#pragma once

#include "export/emit_table.h"
#include "formats/coreai/write/emitter.h"

namespace transom::coreai {

/// Products, convolutions, pooling and resizing.
const EmitTable<Emitter>& layer_rules();

ValueId emit_pad(Emitter& out, Value x, const Pad& pad);

}  // namespace transom::coreai
