#pragma once

#include "runtime/executor.h"
#include "transforms/half/magnitudes.h"

namespace transom {

/// Runs a float32 graph, and records how large and how small each of its values gets.
class Survey {
 public:
  struct Run {
    Tensors outputs;
    Bindings sizes;
    /// By the ids of the values.
    std::vector<std::optional<half::Measurement>> measured;
  };

  /// `signature` tells which inputs are images.
  Survey(const Graph& graph, const Signature& signature);

  /// The inputs have the graph's types.
  Run run(const Tensors& inputs) const;
  /// Of the runs at one size, an ordinary one has to come first.
  void add(const Run& run);
  const half::Evidence& evidence() const { return evidence_; }

 private:
  double volume_of(const Bindings& sizes) const;
  void note_growth(const Run& run);

  const Graph& graph_;
  const Signature& signature_;
  /// Of a copy of the graph in which each value's label is its id.
  Executor executor_;
  half::Evidence evidence_;
  std::optional<Run> first_;
  /// The power of the inputs' volume with which each value has grown, or 0.
  std::vector<double> growth_powers_;
};

}  // namespace transom
