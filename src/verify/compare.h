#pragma once

#include <functional>

#include "ir/program.h"
#include "transom/report.h"
#include "verify/divergence.h"

namespace transom {

/// The live model that a source file was saved from.
struct Original {
  /// Throws an `Error` if the model refuses the inputs. Empty if there is no live model.
  std::function<Tensors(const Tensors& inputs)> run;
  /// Whether it is the user's Python code, and not a graph that was captured from it.
  bool is_eager = false;
};

/// Starts the detail of a check that failed because the source file itself is not the original.
constexpr std::string_view kCaptureFault = "the captured graph";

struct CompareOptions {
  NamedTensors samples;
  std::function<void(std::string_view)> progress;
  /// Whether a tensor without elements in the converted model deserves a warning.
  bool warn_of_empty_tensors = false;
  /// Limits on the sizes to check at, beyond the source's own.
  std::vector<Condition> further_conditions;
  /// Gives the expected results, in place of the source.
  Original original;
  /// Whether to see that the original does not take sizes which the source's guards rule out.
  bool may_have_frozen_sizes = false;
  /// If not null, it gets the error of each layer in the first check that runs.
  std::vector<LayerError>* layers = nullptr;
};

/// Runs both programs at several sizes, and adds the checks and any warnings to `report`.
void compare_programs(const Program& source, const Program& converted, const CompareOptions& options, Report& report);

}  // namespace transom
