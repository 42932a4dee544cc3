#pragma once

#include "ir/program.h"
#include "transom/report.h"
#include "verify/calibrate.h"

namespace transom {

/// Takes a writer's graph to half precision, leaving out the ops that the user deselects and, if the conversion is
/// verified, those that the samples show to be unsafe.
class SafeNarrowing {
 public:
  SafeNarrowing(const Program& source, const NamedTensors& samples, const ConvertOptions& options)
      : source_(source), samples_(samples), options_(options) {}

  Graph operator()(const Graph& single);
  /// Of the last graph, in the order in which they run.
  const std::vector<KeptOp>& kept() const { return kept_; }

 private:
  Graph narrow(const Graph& single, const Exemptions& exempt);
  Exemptions find_exemptions(const Graph& single);

  const Program& source_;
  const NamedTensors& samples_;
  const ConvertOptions& options_;
  /// A writer may try several versions of its format, which all get the same.
  std::optional<Exemptions> exempt_;
  std::vector<KeptOp> kept_;
};

}  // namespace transom
