#pragma once

#include "formats/format.h"

namespace transom::torch {

extern const Format kExportedProgram;
extern const Format kTorchScript;

}  // namespace transom::torch
