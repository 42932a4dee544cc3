#pragma once

#include "ir/program.h"

namespace transom {

/// Sizes to check a model at, with the kind of check that they make.
struct PlannedSizes {
  std::string_view kind;
  /// The first that the source runs at is taken. Empty if none were found.
  std::vector<Bindings> choices;
};

/// The default sizes, every enumerated shape, both ends of each range, odd sizes, and both sides of each condition on
/// which the graph branches or that it requires. The same sizes may come more than once.
std::vector<PlannedSizes> plan_sizes(const Program& program, const std::vector<Condition>& further);

}  // namespace transom
