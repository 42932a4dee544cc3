#pragma once

#include <filesystem>

#include "formats/coreml/program/mil.h"
#include "ir/program.h"
#include "transforms/half/prepare.h"
#include "transom/options.h"

namespace transom::coreml {

struct WriteOptions {
  /// If empty, the oldest that can hold the model.
  std::optional<int> ios;
  Precision precision = Precision::fp16;
  half::Narrowing narrow = half::narrow_unmeasured;
};

struct Translation {
  MilModel model;
  std::vector<std::string> warnings;
};

Translation translate(const Program& source, const WriteOptions& options);

/// What keeps the model out of even the newest version, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreml
