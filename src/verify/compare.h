#pragma once

#include <functional>

#include "ir/program.h"
#include "transom/report.h"

namespace transom {

struct CompareOptions {
  NamedTensors samples;
  std::function<void(std::string_view)> progress;
  /// Whether a tensor without elements in the converted model deserves a warning.
  bool warn_of_empty_tensors = false;
  /// Limits on the sizes to check at, beyond the source's own.
  std::vector<Condition> further_conditions;
};

/// Runs both programs at several sizes, and adds the checks and any warnings to `report`.
void compare_programs(const Program& source, const Program& converted, const CompareOptions& options, Report& report);

}  // namespace transom
