#pragma once

#include "formats/format.h"

namespace transom::coreml {

/// An ML Program's graph does not show its types, since its reader widens the operands of the ops that it computes in
/// several steps.
std::vector<StoredWeight> stored_weights(const StoredModel& model);

}  // namespace transom::coreml
