#pragma once

#include "export/module.h"
#include "formats/coreai/package.h"

namespace transom::coreai {

struct Translation {
  Package package;
  std::vector<std::string> warnings;
};

/// Without a precision, the model keeps its own types.
Translation translate(std::span<const FunctionToWrite> functions, std::optional<Precision> precision);

/// What keeps the model out of Core AI, one line each.
std::vector<std::string> blockers(const Program& source);

}  // namespace transom::coreai
