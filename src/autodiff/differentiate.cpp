#include "autodiff/differentiate.h"

#include "autodiff/sweep.h"
#include "transforms/rewrite.h"

namespace transom {

Graph to_differentiable(const Graph& graph) {
  return rebuild(graph, [](Builder& b, const Node& node) {
    const bool needs_rule = !node.types.empty() && is_inexact(node.types[0].dtype);
    return needs_rule && !backward::has_rule(node.op) ? node.op.decompose(b, node.inputs) : std::nullopt;
  });
}

Values gradients(Builder& b, Value loss, const Values& sources) {
  check(is_float(loss.dtype()) && loss.rank() == 0, "a loss is one real number, not {}", loss.type());
  backward::Sweep sweep(b);
  for (const Value source : sources) sweep.add_source(source);
  backward::Cotangents seed;
  seed.add(b, loss, b.scalar(loss.dtype(), 1));
  backward::Cotangents reached;
  sweep.run(seed, 0, &reached);
  b.set_location(nullptr);

  Values found;
  for (const Value source : sources) {
    const auto entry = reached.entries().find(source.id());
    found.push_back(entry != reached.entries().end() ? entry->second.cotangent : Value());
  }
  return found;
}

}  // namespace transom
