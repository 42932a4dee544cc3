#pragma once

#include <unordered_map>

#include "base/function_ref.h"
#include "ir/program.h"

namespace transom {

/// Runs a graph on the CPU, one kernel after another. `run` may be called from several threads at once.
class Executor {
 public:
  /// Sees every value as it is computed.
  using Observer = FunctionRef<void(Value, const Tensor&)>;

  /// `input_names` are for messages.
  Executor(const Graph& graph, std::vector<std::string> input_names = {});

  /// Inputs have the graph's dtypes. Their sizes are checked against its ranges and guards.
  Tensors run(const Tensors& inputs) const;
  Tensors run(const Tensors& inputs, Observer observe) const;
  /// The graph that is run, whose values an observer sees.
  const Graph& graph() const { return graph_; }

 private:
  class Run;

  Graph graph_;
  std::vector<std::string> input_names_;
  /// The values, by id, that are no longer needed once a node has run.
  std::unordered_map<const Node*, std::vector<size_t>> releases_;
};

/// Binds the symbols of an input's type to a tensor's sizes, or checks them where they are bound.
void match_input(const std::string& name, const Type& type, const Tensor& input, Bindings& sizes);

/// Fails if a guard is broken. Those with unbound symbols are skipped.
void check_guards(const Region& region, const Bindings& sizes);

}  // namespace transom
