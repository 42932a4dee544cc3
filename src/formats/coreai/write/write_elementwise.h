#pragma once

#include "export/emit_table.h"
#include "formats/coreai/write/emitter.h"

namespace transom::coreai {

const EmitTable<Emitter>& elementwise_rules();

}  // namespace transom::coreai
