// A constant's elements as the bytecode holds them.
#pragma once

#include "formats/coreai/asset.h"
#include "formats/coreai/bytecode/entry.h"

namespace transom::coreai::bytecode {

/// Weights stay mapped, unless they have to be unpacked or widened.
Data decode_data(const Entry& entry, const ValueType& type);

/// The elements of an integer or 16- or 32-bit float type, packed if they have less than a byte.
Tensor packed_elements(const Tensor& elements, Element element);

}  // namespace transom::coreai::bytecode
