#pragma once

#include <map>

#include "export/pipeline.h"
#include "io/folder.h"

namespace transom {

using Metadata = std::map<std::string, std::string>;

struct FunctionToWrite {
  std::string name;
  const Program& program;
  PipelineHooks hooks;
};

/// What goes into one file. Each function takes its own way through the pipeline, and they share their weights.
struct ModuleToWrite {
  /// The first is the default.
  std::vector<FunctionToWrite> functions;
  Metadata metadata;
  /// Nothing keeps the model's own types.
  std::optional<Precision> precision;
  /// As in `ConvertOptions`.
  std::optional<int> ios;
  std::optional<int> opset;
  std::optional<Unit> unit;
  /// If not null, a model of the same format and interface. Its description is kept, and its version or a later one.
  const StoredModel* original = nullptr;
};

/// ", fp16"
inline std::string precision_suffix(std::optional<Precision> precision) {
  return precision ? ", " + std::string(name_of(*precision)) : "";
}

}  // namespace transom
