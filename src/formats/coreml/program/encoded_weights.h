#pragma once

#include "formats/coreml/program/editing.h"
#include "weights/encoding.h"

namespace transom::coreml {

/// The first version that holds the weight in no more bits than it has.
int version_for(const compression::Encoding& weight);

/// Whether a version holds it at all, perhaps in more bits.
bool can_store(const compression::Encoding& weight, int version);

/// Turns a `const` op into the op that decodes `weight`. Its parameters are added to `before`.
void store_encoded(const compression::Encoding& weight, int version, Operation& op, Operations& before);

}  // namespace transom::coreml
