#pragma once

#include "verify/trial.h"

namespace transom {

struct TrialOptions {
  /// The user's.
  std::vector<NamedTensors> samples;
  /// Limits on the sizes to check at, beyond the source's own.
  std::vector<Condition> further_conditions;
  std::function<void(std::string_view)> progress;
  /// Whether only the sides of branches are to be added to the samples. The caller then also checks the states,
  /// by what they do to later calls, so they are not compared here.
  bool has_enough_samples = false;
};

/// What gives the expected results.
struct Reference {
  Call call;
  /// As in a `Check`.
  std::string name;
  bool is_graph = false;
  /// If not empty, a translation of the graph that has to be run anyway. It gives the results of the extreme trials of
  /// a large model, which saves a third of their runs.
  Call translation;
};

struct TrialPlan {
  std::vector<Trial> trials;
  /// Why the trials show nothing, if no inputs were found on which the outputs are finite and differ.
  std::string emptiness;
  /// Whether that leaves a part of the model unseen that could be wrong: its weights, or what follows a selection.
  bool hides_work = false;
};

/// Chooses sizes and values to verify a program with, and runs the reference on them. It is an error if that fails on
/// a sample of the user's.
TrialPlan plan_trials(const Program& source, const Reference& reference, const TrialOptions& options);

}  // namespace transom
