#pragma once

#include "engine/device_program.h"
#include "transom/placement.h"

namespace transom::engine {

Placement predict_placement(const std::string& function, const DeviceProgram& program);

}  // namespace transom::engine
