#pragma once

#include "formats/format.h"

namespace transom::coreml {

/// Reads an ML Program or a NeuralNetwork, and checks the device rules on it. If it cannot be read and breaks rules,
/// the error is a `BrokenModel`.
ModelFile read(const StoredModel& stored, const InputRequests& requests = {});

}  // namespace transom::coreml
