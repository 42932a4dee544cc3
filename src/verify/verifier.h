#pragma once

#include "verify/divergence.h"
#include "verify/judge.h"
#include "verify/trial_plan.h"

namespace transom {

/// The live model that a source file was saved from. Empty if there is none.
using Original = Call;

struct VerifierOptions {
  TrialOptions trials;
  /// Gives the expected results, in place of the source.
  Original original;
  std::optional<double> tolerance;
  /// Whether to see that the original does not take sizes which the source's guards rule out.
  bool may_have_frozen_sizes = false;
  /// Whether a tensor without elements in the converted model deserves a warning.
  bool warn_of_empty_tensors = false;
  /// Whether the other model is known to be made from the source op by op. Outputs that never vary then only keep it
  /// from passing if they could hide something.
  bool is_translation = false;
};

/// What running one model on all trials has shown.
struct Findings {
  /// One for each trial that it takes, and then any that are not of a trial.
  std::vector<Check> checks;
  /// For each of the first checks: the number of its trial, and the verdict before float16's own rounding is excused,
  /// which is zeros if it did not run.
  std::vector<std::pair<size_t, Verdict>> plain_verdicts;
  std::vector<std::string> warnings;
};

/// Runs the source on a set of trials once, and then holds other forms of it to the results.
class Verifier {
 public:
  /// `source` has to outlive this.
  Verifier(const Program& source, VerifierOptions options);
  Verifier(const Verifier&) = delete;
  Verifier& operator=(const Verifier&) = delete;

  const Program& source() const { return source_; }
  /// The first call runs the source. That is put off, so that what a writer refuses is refused at once.
  /// `translation` is as in a `Reference`.
  const std::vector<Trial>& trials(const Call& translation = {});
  Judge& judge();

  /// Checks the graph that is about to be narrowed, which `run` runs, at the limit of the source's own precision.
  /// `lowered` is only run to find where it diverges. Returns the results, or none if there are none to compare.
  Tensors check_translation(size_t trial, const Graph& lowered, const Call& run);
  bool has_failed_translation() const;

  Findings check(const Program& converted);
  /// For the source with some of its sizes fixed: checks it on the trials that have those.
  Findings check_at(const Program& converted, const Bindings& fixed);
  /// For a model that stands for a device, on the trials whose values are not extreme. Each output is judged as a
  /// whole, since a simulation from published error bounds says nothing of single elements.
  std::vector<Check> check_simulation(const Program& simulated, const Bindings& fixed);
  /// The error of each layer, in the first trial that ran.
  std::vector<LayerError> layer_errors(const Program& converted);

 private:
  Findings check_trials(const Program& converted, FunctionRef<bool(const Trial&)> is_wanted);
  bool has_sizes(const Trial& trial, const Bindings& fixed) const;
  const Executor& source_executor();
  Reference reference(const Call& translation);
  Standard standard_for(const Program& converted) const;
  /// Runs `call` and fills in the check, apart from why it fails. Returns the results if there are any.
  Tensors run_and_judge(const Trial& trial, const Call& call, const Standard& standard, Check& check, Verdict& verdict);
  void explain(const Trial& trial, const Tensors& actual, const Graph& graph, const Standard& standard, Check& check);
  std::optional<std::string> capture_fault(const Trial& trial);
  std::optional<Check> check_guards_are_the_originals();

  const Program& source_;
  VerifierOptions options_;
  std::optional<Executor> source_executor_;
  std::optional<TrialPlan> plan_;
  std::optional<Judge> judge_;
  /// The checks of the translation, by trial.
  std::map<size_t, Check> translations_;
};

void expect_valid_tolerance(std::optional<double> tolerance);
void expect_comparable(const Graph& a, const Graph& b);

/// Inputs of the source's types in those of `graph`, which a writer may have changed.
Tensors conformed(const Tensors& inputs, const Graph& graph);

}  // namespace transom
