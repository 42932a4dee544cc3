#pragma once

#include "export/module.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

struct Translation {
  /// The default first.
  std::vector<MilModel> functions;
  std::vector<std::string> warnings;
};

/// Without a version, it is for the oldest that can hold the model.
Translation translate(const ModuleToWrite& module);

/// What keeps the model out of even the newest version, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreml
