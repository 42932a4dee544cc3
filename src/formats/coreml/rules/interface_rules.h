#pragma once

#include "formats/coreml/description.h"
#include "formats/violation.h"

namespace transom::coreml {

/// The rules on how inputs may vary, which hold for both formats.
std::vector<Violation> check_flexible_inputs(const Description& description);

}  // namespace transom::coreml
