#pragma once

#include <memory>

#include "transforms/half/narrow.h"
#include "verify/calibrate.h"
#include "verify/verifier.h"

namespace transom {

/// Takes a writer's graph to half precision, and learns from verification what else has to stay in float32.
class SafeNarrowing {
 public:
  /// Without a verifier, nothing is run. Both arguments have to outlive this.
  SafeNarrowing(Verifier* verifier, const ConvertOptions& options) : verifier_(verifier), options_(options) {}

  /// Also has the verifier check the graph's translation. After `mend`, it narrows the graph of the call before.
  Graph operator()(half::Prepared prepared);
  /// Calibrates on the trials in which the written file was too far off. Returns whether it is to be written again.
  bool mend(const Findings& findings);

  /// Adds what the last graph has in each precision.
  void describe(Report& report) const;

 private:
  half::Evidence survey();
  half::Narrowed narrow(const Exemptions& exempt) const;
  CalibrationGoals goals_for(const Trial& trial) const;
  void mend(const Trial& trial, std::optional<double> known_error);
  bool is_small() const;

  Verifier* verifier_;
  const ConvertOptions& options_;
  half::Prepared prepared_;
  std::unique_ptr<half::Narrower> narrower_;
  /// For a source in half precision, whose own results are too coarse to aim at: the trials with the float32 graph's.
  std::map<const Trial*, Trial> finer_trials_;
  Exemptions exempt_;
  int mendings_ = 0;
  std::vector<KeptOp> kept_;
  std::optional<HalfShare> share_;
};

}  // namespace transom
