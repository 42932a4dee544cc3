// What keeps an op off the Neural Engine, by published rules, for each generation of chips.
#pragma once

#include <span>

#include "engine/device_program.h"

namespace transom::engine {

struct Generation {
  /// A Mac's chip stands for the phones' of its generation too.
  std::string_view name;
  int64_t longest_side;
  int64_t widest_kernel;
  bool gathers_and_resizes;
  bool has_sine;
  double most_weight_bytes;
};

/// From the oldest.
std::span<const Generation> generations();

struct Breach {
  std::string_view rule;
  std::string reason;
  std::string_view cure;
  /// Whether such an op is expected before the first layer and after the last, where it costs next to nothing.
  bool is_usual_at_ends = false;
};

/// The first rule that the op breaks.
std::optional<Breach> find_breach(const DeviceOp& op, const DeviceProgram& program, const Generation& chip);
/// Those that keep the whole function off the engine.
std::vector<Breach> find_breaches(const DeviceProgram& program, const Generation& chip);

}  // namespace transom::engine
