#pragma once

#include "runtime/schedule.h"

namespace transom {

struct Finishing {
  fast::Epilogue epilogue;
  /// The buffer whose memory the layer has to write to: its own, or one that the formula stores.
  int home;
  /// Buffers that the epilogue may read and the formula did not.
  std::vector<int> reads;
};

/// Turns the formula that follows a layer into its epilogue. As much as fits, such as a bias, a batch norm, a residual
/// and a ReLU, is done in registers.
Finishing finishing_of(fast::Formula formula, int result, int64_t row_length, Schedule& schedule);

}  // namespace transom
