#pragma once

#include "transforms/half/rules.h"

namespace transom::half {

/// Any power of two up to this, and its inverse, is a normal float16.
constexpr int kMostExponent = 14;

/// How one op is computed in float16 on values that are too large for it. An exponent e means that a tensor holds its
/// values times 2^-e.
struct Scaling {
  /// What makes up for the exponent of the first operand, if the op itself does not pass it on.
  enum class Form : uint8_t {
    plain,
    saturated,  ///< the op is flat far from zero, so its operand is cut off and restored
    ramp,       ///< far from zero the op is a ReLU, but for a constant
    shifted,    ///< a softmax, whose rows are shifted down before they are restored
  };

  /// With its attributes adapted.
  Op op;
  /// The exponent at which the op takes each operand.
  std::vector<int> operands;
  int result = 0;
  /// Unless this is `none`, there is no such way, and the op needs float32.
  Reason obstacle = Reason::none;
  Form form = Form::plain;
};

/// `held` are the exponents of the operands as they come. The result is held within `largest_result`.
Scaling plan_scaling(const Node& node, const std::vector<int>& held, double largest_result, const Roles& roles,
                     const Magnitudes& magnitudes);

}  // namespace transom::half
