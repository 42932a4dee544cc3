#pragma once

#include "export/module.h"
#include "formats/coreai/package.h"

namespace transom::coreai {

struct Translation {
  Package package;
  std::vector<std::string> warnings;
};

Translation translate(const ModuleToWrite& module);

/// What keeps the model out of Core AI, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreai
