#pragma once

#include <string>

#include "formats/model_file.h"
#include "transom/report.h"
#include "verify/divergence.h"

namespace transom {

/// A conversion's report as one web page, which loads nothing and runs no script. `written` was read from `path`.
std::string report_page(const std::filesystem::path& path, const Format& format, const Report& report,
                        const ModelFile& written, const std::vector<LayerError>& layers);

std::string compression_page(const std::filesystem::path& path, const CompressionReport& report);

/// Fails unless `page` only replaces a page, and keeps clear of the files of both models.
void expect_own_path(const std::filesystem::path& page, const std::filesystem::path& source,
                     const std::filesystem::path& destination);

}  // namespace transom
