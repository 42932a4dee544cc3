#pragma once

#include "export/emit_table.h"
#include "formats/onnx/write/emitter.h"

namespace transom::onnx {

/// How resampling and recurrent layers are written.
const EmitTable<Emitter>& layer_rules();

}  // namespace transom::onnx
