#pragma once

#include "transom/transom.h"
#include "verify/compare.h"

namespace transom {

/// `convert` for a source that was saved from a live model, which verification then compares with.
Report convert_live(const std::filesystem::path& source, const std::filesystem::path& destination,
                    const ConvertOptions& options, const Original& original);

}  // namespace transom
