#pragma once

#include <string>
#include <vector>

#include "formats/coreml/program/mil.h"
#include "formats/violation.h"

namespace transom::coreml {

/// Looks only at what the file declares, so it shares no reasoning with the writer.
std::vector<Violation> check_rules(const MilModel& model);

}  // namespace transom::coreml
