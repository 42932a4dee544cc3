#pragma once

#include <unordered_map>

#include "runtime/caches.h"
#include "runtime/cpu/plan/planner.h"

namespace transom {

/// A part of a region that is run in one go: a partition, or else one node that has regions, defines a size or works
/// on a cache.
struct Stage {
  Partition partition;
  const Node* node = nullptr;
  /// The symbols that the partition's sizes depend on.
  Shape symbols;
  /// The values that are not needed afterwards.
  Values spent;
  /// Whether its weights are only to be in memory while it runs.
  bool leases_weights = false;
};

/// Constants, and the values that were computed from them ahead of the runs, by id.
class Constants {
 public:
  /// Computes the top level's values that depend on neither inputs nor sizes, such as dequantized weights.
  void precompute(const Graph& graph);

  const Tensor* find(Value value) const;

 private:
  std::unordered_map<size_t, Tensor> computed_;
};

/// The stages of each of a graph's regions. Nodes that only serve precomputed values are left out.
/// With `leases_weights`, the stages of the top level are cut so that each reads few weights.
std::unordered_map<const Region*, std::vector<Stage>> divide_into_stages(const Graph& graph, const Constants& constants,
                                                                         const CacheNodes& caches, bool leases_weights);

}  // namespace transom
