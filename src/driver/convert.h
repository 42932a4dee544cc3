#pragma once

#include "formats/model_source.h"
#include "ir/inputs.h"
#include "transom/transom.h"
#include "verify/verifier.h"

namespace transom {

/// Gives a model that is in no file, as a reader would.
using ProgramReader = std::function<Program(const InputRequests&, const NamedTensors& samples)>;

/// `convert` for a model that is open already. If it was saved from a live `original`, verification compares with that.
Report convert_source(const ModelSource& source, const std::filesystem::path& destination,
                      const ConvertOptions& options = {}, const Original& original = {});

/// `convert` for a model that is in no file. `name` is for messages.
Report convert_built(const std::string& name, const ProgramReader& reader, const std::filesystem::path& destination,
                     const ConvertOptions& options);

}  // namespace transom
