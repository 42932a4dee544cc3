#pragma once

#include <mutex>

#include "train/checkpoint.h"
#include "train/readings.h"

namespace transom::train {

/// What stands behind `TrainingSession`, whose header says what each member does.
class Trainer {
 public:
  /// `evaluated` is the same model, unless it was captured once more for evaluation.
  Trainer(ModelReader trained, ModelReader evaluated, TrainingOptions options);

  StepResult step(const Batch& batch);
  StepResult evaluate(const Batch& batch);

  NamedTensors weights() const;
  void set_weights(const NamedTensors& weights);
  std::vector<Optimizer> optimizers() const;
  void set_optimizers(const std::vector<Optimizer>& optimizers);
  NamedTensors optimizer_state() const;
  void set_optimizer_state(const NamedTensors& state);
  uint64_t seed() const;
  void set_seed(uint64_t seed);
  int64_t steps() const;
  const std::string& name() const { return trained_.name; }
  const std::vector<std::string>& warnings() const { return program_->warnings; }

  std::vector<std::string> save_checkpoint(const std::filesystem::path& path) const;
  void load_checkpoint(const std::filesystem::path& path);
  /// The model in evaluation with the present weights, as a reader would give it.
  Program trained_program(InputRequests requests, const NamedTensors& samples) const;

 private:
  /// A stage for batches of one kind, and the reading that it was built from.
  struct Plan {
    std::shared_ptr<const Program> program;
    SlotGraph stage;
  };
  enum class Purpose : uint8_t { training, evaluation };

  const Plan& plan_for(Purpose purpose, const Batch& batch);
  Slots run(const Plan& plan, const Batch& batch, Slots given) const;
  bool updates_apart() const;
  void expect_unchanged_files() const;
  void update_apart(Snapshot& next, Slots results);
  void expect_fitting(const Checkpoint& checkpoint);

  ModelReader trained_;
  ModelReader evaluated_;
  TrainingOptions options_;
  std::shared_ptr<Program> program_;
  Snapshot now_;
  /// By a description of the purpose and the batch.
  std::map<std::string, Plan> plans_;
  /// By the names of the weights that have gradients.
  std::map<std::string, SlotGraph> updates_;
  mutable std::recursive_mutex mutex_;
};

}  // namespace transom::train
