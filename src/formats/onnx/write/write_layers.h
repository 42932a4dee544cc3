#pragma once

#include "formats/onnx/write/emitter.h"
#include "export/emit_table.h"

namespace transom::onnx {

/// How resampling and recurrent layers are written.
const EmitTable<Emitter>& layer_rules();

}  // namespace transom::onnx
