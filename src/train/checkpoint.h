#pragma once

#include <filesystem>

#include "ir/program.h"
#include "train/stage.h"

namespace transom::train {

/// All that changes as a session trains.
struct Snapshot {
  /// The weights, the optimizers' state, and the sums of the gradients since the last update.
  Slots slots;
  int64_t steps = 0;
  /// The steps since the last update.
  int64_t pending = 0;
  /// The updates since the optimizers' state began.
  int64_t updates = 0;
  uint64_t seed = 0;
  /// The steps since the seed was set.
  int64_t draws = 0;
};

struct Checkpoint {
  Snapshot snapshot;
  std::vector<double> learning_rates;
};

/// Writes `model` as an ONNX file that also holds the checkpoint, and returns the warnings. If `model` fails, or ONNX
/// cannot hold it, the file only serves to resume.
std::vector<std::string> write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint,
                                          FunctionRef<Program()> model);
/// The tensors are copies, so the file may be replaced.
Checkpoint read_checkpoint(const std::filesystem::path& path);

/// The same elements in memory of their own.
Tensor copy_of(const Tensor& tensor);

}  // namespace transom::train
