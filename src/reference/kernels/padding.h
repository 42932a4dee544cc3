#pragma once

#include <algorithm>

#include "reference/kernels/movement.h"
#include "support/checked.h"

namespace transom::kernels {

/// The position inside an axis of `size` whose value is repeated at `position`.
inline int64_t padding_source(PadMode mode, int64_t position, int64_t size) {
  if (mode == PadMode::replicate || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  if (mode == PadMode::circular) return floor_mod(position, size);
  return size - 1 - std::abs(size - 1 - floor_mod(position, 2 * size - 2));
}

}  // namespace transom::kernels
