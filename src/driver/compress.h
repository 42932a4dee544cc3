#pragma once

#include "formats/format.h"

namespace transom {

/// `compress` for a model that is open already.
CompressionReport compress_source(const ModelSource& source, const std::filesystem::path& destination,
                                  const CompressOptions& options);

}  // namespace transom
