#pragma once

#include <string>
#include <vector>

#include "transom/report.h"

namespace transom {

/// The ops that stay in fp32 in one module, or in the same module of several layers.
struct ModuleGroup {
  /// With the layers' numbers as ranges: "layers.{0-29}.mlp".
  std::string name;
  std::vector<const KeptOp*> ops;

  /// Each once, in order of appearance, joined by commas.
  std::string reasons() const;
  std::string op_names() const;
};

/// In the order of their first ops.
std::vector<ModuleGroup> group_by_module(const std::vector<KeptOp>& ops);

}  // namespace transom
