#pragma once

#include "api/model_source.h"
#include "ir/inputs.h"
#include "transom/transom.h"
#include "verify/verifier.h"

namespace transom {

/// Gives a model that is in no file, as a reader would.
using ProgramReader = std::function<Program(const InputRequests&, const NamedTensors& samples)>;

/// `convert` for a source that was saved from a live model, which verification then compares with.
/// With `reader`, that gives the model, and `source` only names it in messages.
Report convert_live(const std::filesystem::path& source, const std::filesystem::path& destination,
                    const ConvertOptions& options, const Original& original, const ProgramReader& reader = {});

/// `convert` with the default options, for a model that is open already.
void convert_source(const ModelSource& source, const std::filesystem::path& destination);

}  // namespace transom
