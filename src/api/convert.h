#pragma once

#include "api/built_program.h"
#include "transom/transom.h"
#include "verify/compare.h"

namespace transom {

/// `convert` for a source that was saved from a live model, which verification then compares with.
/// With `built`, that is the model, and `source` only names it in messages.
Report convert_live(const std::filesystem::path& source, const std::filesystem::path& destination,
                    const ConvertOptions& options, const Original& original, const BuiltProgram* built = nullptr);

}  // namespace transom
