#pragma once

#include "export/emit_table.h"
#include "formats/coreml/program/write/emitter.h"

namespace transom::coreml {

/// The ops that could be composed of others, and for which Apple's converter writes one of its own.
const EmitTable<Emitter>& native_rules();

}  // namespace transom::coreml
