#pragma once

#include "passes/half/magnitudes.h"
#include "runtime/executor.h"

namespace transom {

/// Runs a float32 graph, and records how large and how small each of its values gets.
class Survey {
 public:
  /// `signature` tells which inputs are images.
  Survey(const Graph& graph, const Signature& signature);

  /// The inputs have the graph's types.
  Tensors run(const Tensors& inputs);
  /// What all runs so far have shown.
  const half::Evidence& evidence() const { return evidence_; }

 private:
  void record(size_t id, const Tensor& tensor);
  void record_sizes(const Tensors& inputs);

  const Graph& graph_;
  const Signature& signature_;
  /// Of a copy of the graph in which each value's label is its id.
  Executor executor_;
  half::Evidence evidence_;
};

}  // namespace transom
