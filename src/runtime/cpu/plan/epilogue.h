#pragma once

#include "runtime/cpu/plan/schedule.h"

namespace transom {

struct Finishing {
  fast::Epilogue epilogue;
  /// The buffer whose memory the layer has to write to: its own, or one that the fusion stores.
  int home;
  /// Buffers that the epilogue may read and the fusion did not.
  std::vector<int> reads;
};

/// Turns the fusion that follows a layer into its epilogue. As much as fits, such as a bias, a batch norm, a residual
/// and a ReLU, is done in registers.
Finishing finishing_of(fast::Fusion fusion, int result, int64_t row_length, Schedule& schedule,
                       bool requantizes = false);

}  // namespace transom
