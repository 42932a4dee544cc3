#pragma once

#include <filesystem>

#include "export/pipeline.h"
#include "formats/coreml/program/mil.h"
#include "ir/program.h"
#include "transom/options.h"

namespace transom::coreml {

struct WriteOptions {
  /// If empty, the oldest that can hold the model.
  std::optional<int> ios;
  Precision precision = Precision::fp16;
  PipelineHooks hooks;
};

struct Translation {
  MilModel model;
  std::vector<std::string> warnings;
};

Translation translate(const Program& source, const WriteOptions& options);

/// What keeps the model out of even the newest version, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreml
