// Makes a written file fail where its guards do not hold, in runtimes that know nothing of guards.
#pragma once

#include <optional>

#include "ir/program.h"

namespace transom {

/// What a format's runtime checks about the sizes of inputs by itself.
enum class SizeLimits : uint8_t {
  none,      ///< ONNX, which only names its flexible sizes
  declared,  ///< Core ML, which has ranges and enumerated shapes
  /// Core AI, where only reshaping, broadcasting and joining look at their operands' sizes.
  lax,
  /// The same, for a graph that is only right within the ranges.
  lax_with_ranges,
};

/// The graph with ops that fail where a guard does not hold. Nothing if the limits, or ops that would fail anyway,
/// already see to every guard.
std::optional<Graph> with_guard_checks(const Program& program, SizeLimits limits);

/// Takes from each input size's range the values at its ends that the guards rule out, and warns of that. With
/// `needs_upper_bounds`, a range without an end also gets one.
void narrow_ranges(Program& program, bool needs_upper_bounds = false);

}  // namespace transom
