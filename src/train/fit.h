#pragma once

#include "transom/training.h"

namespace transom::train {

/// Takes a step for each batch of each epoch, and returns each epoch's mean loss. The first rank shows its progress
/// if stderr is a terminal.
std::vector<double> fit(const std::function<StepResult(const Batch&)>& step, const BatchSource& batches,
                        int64_t epochs);

}  // namespace transom::train
