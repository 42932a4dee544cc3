#pragma once

#include "engine/device_program.h"
#include "formats/coreai/asset.h"

namespace transom::coreai {

DeviceProgram device_program(const Asset& asset, const Function& function);

}  // namespace transom::coreai
