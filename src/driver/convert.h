#pragma once

#include "formats/model_source.h"
#include "ir/inputs.h"
#include "transom/transom.h"
#include "verify/verifier.h"

namespace transom {

/// Gives a model that is in no file, as a reader would.
using ProgramReader = std::function<Program(const InputRequests&, const NamedTensors& samples)>;

/// Where one function of a written file comes from.
struct FunctionSource {
  std::string name = std::string(kMainFunction);
  /// For messages.
  std::filesystem::path shown_name;
  ModelSource source;
  /// If not empty, this gives the model.
  ProgramReader reader;
  /// Those that concern the whole file are taken from the first function.
  ConvertOptions options;
  /// The live model that the source was saved from, which verification then compares with.
  Original original;
  /// Further functions, by name: this one with these sizes fixed. They are sure to share its weights.
  std::map<std::string, std::map<std::string, int64_t>> fixed_functions;
  /// Whether the samples are known to cover the model, as in `TrialOptions`.
  bool has_enough_samples = false;
  /// Whether the states are to be float16 also where the format has other types.
  bool has_half_states = false;
};

struct ModuleSource {
  /// The first is the default.
  std::vector<FunctionSource> functions;
  Metadata metadata;
  /// Whether each value stays in its type, where the format would otherwise have its usual precision.
  bool keeps_precision = false;
  /// As in a `ModuleToWrite`.
  const StoredModel* original = nullptr;
};

Report convert_module(ModuleSource module, const std::filesystem::path& destination);

/// `convert` for a model that is open already. If it was saved from a live `original`, verification compares with that.
Report convert_source(const ModelSource& source, const std::filesystem::path& destination,
                      const ConvertOptions& options = {}, const Original& original = {});

/// `convert` for a model that is in no file. `name` is for messages.
Report convert_built(const std::string& name, const ProgramReader& reader, const std::filesystem::path& destination,
                     const ConvertOptions& options);

/// `split_model` for a model that is open already.
SplitResult split_source(const ModelSource& source, const std::filesystem::path& folder, const SplitOptions& options);

}  // namespace transom
