#pragma once

#include "runtime/schedule.h"

namespace transom {

/// Hands a task's formula to its layer. As much as fits, such as a bias, a batch norm, a residual and a ReLU, is done
/// in registers. Returns the buffer that the layer's result has to share its memory with, which may be its own.
int attach_epilogue(Task& task, Schedule& schedule);

}  // namespace transom
