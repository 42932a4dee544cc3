#pragma once

#include "formats/format.h"

namespace transom::onnx {

extern const Format kFormat;

}  // namespace transom::onnx
