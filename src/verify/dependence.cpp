#include "verify/dependence.h"

#include "ir/ops/ops.h"
#include "transforms/half/roles.h"

namespace transom {

std::vector<Dependence> find_dependences(const Graph& graph) {
  // A loop's parameters may depend on anything.
  std::vector<Dependence> all(graph.value_count(), {.on_inputs = true, .on_float_inputs = true});
  for (const Value input : graph.inputs()) all[input.id()].on_float_inputs = is_inexact(input.dtype());
  for_each_node(graph.body(), [&](const Node& node) {
    Dependence merged;
    const bool takes_weights = half::is_product(node.op) || node.op.as<Gather>() != nullptr;
    for (const Value read : half::reads_of(node)) {
      const Dependence& from = all[read.id()];
      const bool is_weight = takes_weights && constant_of(read) != nullptr && is_inexact(read.dtype());
      merged.on_inputs |= from.on_inputs;
      merged.on_float_inputs |= from.on_float_inputs;
      merged.on_weights |= from.on_weights || is_weight;
      merged.on_selection |= from.on_selection;
    }
    merged.on_selection |= node.op.as<NonZero>() != nullptr && merged.on_inputs;
    for (const Value result : node.results()) all[result.id()] = merged;
  });
  return all;
}

}  // namespace transom
