#pragma once

#include "formats/coreml/program/editing.h"
#include "weights/methods.h"

namespace transom::coreml {

/// The first version that holds the weight in no more bits than it has.
int version_for(const compression::Encoding& weight);

/// Whether a version holds it at all, perhaps in more bits.
bool can_store(const compression::Encoding& weight, int version);

/// Turns a `const` op into the op that decodes `weight`. Its parameters are added to `before`.
void store_encoded(const compression::Encoding& weight, int version, Operation& op, Operations& before);

// These forms came with iOS 18.
void store_vectors(const compression::VectorPalettized& weight, Operation& op, Operations& before);
/// Only the integers or indices that `mask` marks. The other elements are zero.
void store_sparse(const compression::Encoding& weight, const Tensor& mask, Operation& op, Operations& before);
void store_with_integer_tables(const compression::Palettized& weight, const compression::Quantized& tables,
                               Operation& op, Operations& before);

}  // namespace transom::coreml
