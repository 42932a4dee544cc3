#pragma once

#include "formats/format.h"
#include "transom/report.h"

namespace transom {

/// Writes `source` to `path` as it is after compression to the options' goal. The report is that of verifying the file
/// against the compressed graph, and has the compression. A result beyond its limit is only refused by the next call.
Report write_calibrated(const ModelSource& source, const std::filesystem::path& path, const CompressOptions& options);

void expect_within_limit(const CompressionReport& report);

}  // namespace transom
