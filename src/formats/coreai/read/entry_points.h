#pragma once

#include "formats/coreai/package.h"

namespace transom::coreai {

/// What a user calls: one public function, or the functions `NAME_KEY` that are one model at several fixed shapes.
struct EntryPoint {
  std::string name;
  std::vector<const Function*> variants;
};

/// The first is the default: `main`, if there is such.
std::vector<EntryPoint> entry_points(const Package& package);

}  // namespace transom::coreai
