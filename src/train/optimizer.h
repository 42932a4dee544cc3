#pragma once

#include "train/stage.h"
#include "transom/training.h"

namespace transom::train {

/// The beginning of the slot that counts the updates in which a weight had not been read.
inline const std::string kSkippedUpdates = kOptimizerState + "skipped/";

/// A weight before an update, and its gradient.
struct Descent {
  std::string name;
  Value weight;
  Value gradient;
  /// A bool scalar, for a weight that not every step reads.
  Value was_read;
};

/// The position of the first optimizer whose pattern fits the weight. Fails if none does.
size_t optimizer_for(const std::vector<Optimizer>& optimizers, const std::string& weight);

/// Clips the gradients, and writes the new weights and the new state of their optimizers.
void build_updates(StageBuilder& stage, const TrainingOptions& options, std::vector<Descent> descents);

/// The numbers that those updates read, after `updates` earlier ones. They are inputs, so that they can change freely.
Slots settings_for(const std::vector<Optimizer>& optimizers, int64_t updates);

/// Fails if a setting is out of range, or belongs to another kind of optimizer.
void expect_valid(const Optimizer& optimizer);
bool keep_same_state(const Optimizer& a, const Optimizer& b);
/// Whether the two differ only in numbers that are inputs.
bool build_same_updates(const Optimizer& a, const Optimizer& b);

}  // namespace transom::train
