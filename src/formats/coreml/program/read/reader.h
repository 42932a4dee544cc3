#pragma once

#include "formats/coreml/program/mil.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom::coreml::mil {

Program read(const MilModel& model, const InputRequests& requests);

std::vector<std::string> supported_ops();

}  // namespace transom::coreml::mil
