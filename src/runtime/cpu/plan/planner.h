#pragma once

#include "runtime/cpu/plan/plan.h"
#include "runtime/cpu/plan/weight_cache.h"
#include "shape/bindings.h"
#include "support/function_ref.h"

namespace transom {

/// Nodes without regions, none of which defines a size, so that all their sizes are known before the first one runs.
struct Partition {
  std::vector<const Node*> nodes;
  Values inputs;
  Values outputs;
};

struct PlanOptions {
  /// The tensor, if a value is the same in every run.
  FunctionRef<const Tensor*(Value)> constant;
  /// Null for a plan that will run once.
  WeightCache* weights;
  /// If not null, the plan shows it every value, and must not outlive it.
  const FunctionRef<void(Value, const Tensor&)>* observer;
  /// As for `Executor::skim`.
  bool skims = false;
};

/// Whether a plan can run the node, although `evaluate` cannot.
bool has_only_fast_kernel(const Node& node);

/// A plan for inputs of these shapes.
Plan make_plan(const Partition& partition, const Tensors& inputs, const Bindings& sizes, const PlanOptions& options);

}  // namespace transom
