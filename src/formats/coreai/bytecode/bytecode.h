#pragma once

#include "formats/coreai/asset.h"
#include "io/bulk_write.h"
#include "support/bytes.h"

namespace transom::coreai::bytecode {

bool looks_like_bytecode(const Bytes& file);

/// Every value is defined before it is used, and every block has an op that ends it.
Asset decode(const Bytes& file);

/// Equal weights are stored once. The same asset gives the same bytes.
FileParts encode(const Asset& asset);

}  // namespace transom::coreai::bytecode
