#pragma once

#include "engine/device_program.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

DeviceProgram device_program(const MilModel& model);

}  // namespace transom::coreml
