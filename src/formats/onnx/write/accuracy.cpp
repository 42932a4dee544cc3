#include "formats/onnx/write/accuracy.h"

#include <algorithm>

#include "transforms/half/roles.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"

namespace transom::onnx {
namespace {

/// Whether a result near zero has the relative error of the op's operands.
bool keeps_small_values(const Op& op) {
  const auto* binary = op.as<Binary>();
  return only_moves_data(op) || op.as<Activation>() || op.as<Cast>() || op.as<Reduce>() || op == Unary{UnaryFn::sqrt} ||
         (binary != nullptr && !is_comparison(binary->fn));
}

/// `Sigmoid` is off by up to 1e-7 however small its result is. A logarithm makes a large error of that, and so does a
/// caller who ranks the unlikely classes of an output.
void mark_exposed_sigmoids(const Graph& graph, const std::vector<const Node*>& nodes, std::vector<bool>& marked) {
  enum class Reach : uint8_t { nothing, output, logarithm };
  std::vector<Reach> reaches(marked.size());
  for (const Value output : graph.outputs()) reaches[output.id()] = Reach::output;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    Reach reach = reaches[node.first_value_id];
    if (reach != Reach::nothing && node.op == Unary{UnaryFn::sigmoid} && node.types[0].dtype == DType::f32)
      marked[node.first_value_id] = true;
    const bool only_scales = only_moves_data(node.op) || patterns::with_number(node.result(), BinaryFn::mul);
    if (!(reach == Reach::logarithm ? keeps_small_values(node.op) : only_scales)) reach = Reach::nothing;
    if (node.op == Unary{UnaryFn::log}) reach = Reach::logarithm;
    for (const Value input : node.inputs) reaches[input.id()] = std::max(reaches[input.id()], reach);
  }
}

/// `LayerNormalization` takes the variance as a difference of squares, which fails where the mean is hundreds of times
/// the deviation. Learned weights spread their results too widely for that, so a norm of those, or of a sum with them,
/// is left as it is for the runtime to fuse.
void mark_norms_of_unmixed_values(const std::vector<const Node*>& nodes, std::vector<bool>& marked) {
  std::vector<bool> is_mixed(marked.size());
  for (const Node* node : nodes) {
    const Op& op = node->op;
    const bool any_is_mixed = std::ranges::any_of(node->inputs, [&](Value input) { return is_mixed[input.id()]; });
    const bool has_weights = std::ranges::any_of(node->inputs, constant_of);
    const bool keeps_spread = only_moves_data(op) || op == Binary{BinaryFn::add} || op == Binary{BinaryFn::mul} ||
                              op.as<Cast>() || op.as<Reduce>() || op.as<Pool>() || op == Unary{UnaryFn::relu} ||
                              op == Unary{UnaryFn::gelu};
    const bool is_centered = op == Binary{BinaryFn::sub} && node->inputs[1].produced_by<Reduce>() != nullptr;
    if (op.as<LayerNorm>() != nullptr && node->types[0].dtype == DType::f32 && !is_mixed[node->inputs[0].id()])
      marked[node->first_value_id] = true;
    is_mixed[node->first_value_id] = ((half::is_product(op) || op.as<Gather>()) && has_weights) || op.as<LayerNorm>() ||
                                     is_centered || (keeps_spread && any_is_mixed);
  }
}

}  // namespace

std::optional<Graph> keep_accuracy(const Graph& graph) {
  const std::vector<const Node*> nodes = all_nodes(graph);
  std::vector<bool> marked(graph.value_count());
  mark_exposed_sigmoids(graph, nodes, marked);
  mark_norms_of_unmixed_values(nodes, marked);
  if (std::ranges::count(marked, true) == 0) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, Values inputs) -> std::optional<Values> {
    if (!marked[old.first_value_id]) return std::nullopt;
    const Value x = inputs[0];
    const auto* norm = old.op.as<LayerNorm>();
    if (norm == nullptr) return Values{b.exp(b.neg(b.unary(UnaryFn::softplus, b.neg(x))))};
    inputs[0] = b.sub(x, b.reduce(ReduceFn::mean, x, axis_range(norm->axis, x.rank())));
    return b.build_node(old.op, inputs);
  });
}

}  // namespace transom::onnx
