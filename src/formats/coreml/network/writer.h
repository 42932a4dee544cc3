#pragma once

#include <filesystem>
#include <optional>

#include "export/module.h"

namespace transom::coreml::nn {

struct Written {
  /// The oldest system that runs the file.
  int ios;
  std::vector<std::string> warnings;
};

/// Writes an .mlmodel, in float32. `ios` is 13 or 14, which is the default.
Written write(const Program& source, const std::filesystem::path& path, std::optional<int> ios = {},
              const PipelineHooks& hooks = {}, const Metadata& metadata = {});

/// What keeps the model out of a NeuralNetwork, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreml::nn
