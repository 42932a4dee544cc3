#pragma once

#include "passes/half/rules.h"

namespace transom::half {

/// How one op is computed in float16 on values that are too large for it. An exponent e means that a tensor holds its
/// values times 2^-e.
struct Scaling {
  /// With its attributes adapted.
  Op op;
  /// The exponent at which the op takes each operand.
  std::vector<int> operands;
  int result = 0;
  /// Unless this is `none`, there is no such way, and the op needs float32.
  Reason obstacle = Reason::none;
};

/// `held` are the exponents of the operands as they come.
Scaling plan_scaling(const Node& node, const std::vector<int>& held, const Roles& roles, const Magnitudes& magnitudes);

}  // namespace transom::half
