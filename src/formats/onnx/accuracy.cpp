#include "formats/onnx/accuracy.h"

#include "passes/rewrite.h"

namespace transom::onnx {
namespace {

/// Whether a result near zero has the relative error of the op's operands.
bool keeps_small_values(const Op& op) {
  const auto* binary = op.as<Binary>();
  return only_moves_data(op) || op.as<Activation>() || op.as<Cast>() || op.as<Reduce>() || op == Unary{UnaryFn::sqrt} ||
         (binary != nullptr && !kernels::is_comparison(binary->fn));
}

}  // namespace

Graph spell_out_sigmoids_before_logarithms(Graph graph) {
  std::vector<const Node*> nodes;
  for_each_node(graph.body(), [&](const Node& node) { nodes.push_back(&node); });
  std::vector<bool> reaches_logarithm(graph.value_count());
  const auto is_affected = [&](const Node& node) {
    return node.op == Unary{UnaryFn::sigmoid} && node.types[0].dtype == DType::f32 &&
           reaches_logarithm[node.first_value_id];
  };
  bool is_needed = false;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    is_needed = is_needed || is_affected(node);
    if (node.op != Unary{UnaryFn::log} && !(reaches_logarithm[node.first_value_id] && keeps_small_values(node.op)))
      continue;
    for (const Value input : node.inputs) reaches_logarithm[input.id()] = true;
  }
  if (!is_needed) return graph;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& inputs) -> std::optional<Values> {
    if (!is_affected(old)) return std::nullopt;
    return Values{b.div(1, b.add(b.exp(b.neg(inputs[0])), 1))};
  });
}

}  // namespace transom::onnx
