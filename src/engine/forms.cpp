#include "engine/forms.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include "engine/limits.h"
#include "tensor/cast.h"
#include "transforms/half/roles.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::engine {
namespace {

using namespace patterns;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Each costs a pass over the whole operand.
constexpr int64_t kMostSelectedPlaces = 8;
/// With this many keys, the weights that are flushed add up to less than 1%.
constexpr int64_t kMostUnliftedKeys = 128;
constexpr double kLift = 64;

/// By the ids of the values.
std::vector<bool> find_values_after_products(const Graph& graph) {
  std::vector<bool> follows(graph.value_count());
  for_each_node(graph.body(), [&](const Node& node) {
    const bool holds = half::is_product(node.op) ||
                       std::ranges::any_of(half::reads_of(node), [&](Value x) { return follows[x.id()]; });
    for (const Value result : node.results()) follows[result.id()] = holds;
  });
  return follows;
}

Graph with_forms(const Graph& graph, FunctionRef<Value(Builder&, const Node&, const Values&)> form_of) {
  return rebuild(graph, simplify_node, [&](Builder& b, const Node& old, const Values& in) {
    const Value form = form_of(b, old, in);
    return form ? std::optional(Values{form}) : std::nullopt;
  });
}

/// A sum in which all terms but one are zero, whatever the others held.
Value selected(Builder& b, Value x, Value indices, int64_t axis, const Shape& result) {
  const Value is_chosen = b.equal(b.reshape(indices, {indices.shape().product(), 1}), b.iota(x.dim(axis)));
  const Shape trailing = Shape::filled(x.rank() - axis - 1, 1);
  const Value terms = b.select(b.reshape(is_chosen, is_chosen.shape().followed_by(trailing)), b.unsqueeze(x, axis), 0);
  return b.reshape(b.reduce(ReduceFn::sum, terms, {axis + 1}), result);
}

/// By the ids of the values: whether a constant with minus infinity in it goes into them, and no product.
std::vector<bool> find_infinite_masks(const Graph& graph) {
  const std::vector<bool> follows_product = find_values_after_products(graph);
  std::vector<bool> is_mask(graph.value_count());
  const auto has_infinity = [&](Value x) {
    const Tensor* constant = constant_of(x);
    return constant != nullptr ? std::ranges::count(to_doubles(*constant), -kInfinity) > 0 : is_mask[x.id()];
  };
  for_each_node(graph.body(), [&](const Node& node) {
    const bool adds = node.op == Binary{BinaryFn::add} && node.types[0].rank() >= 2;
    if (!is_float(node.types[0].dtype) || (follows_product[node.first_value_id] && !adds)) return;
    for (const Value input : node.op.as<Gather>() != nullptr ? Values() : node.inputs) {
      is_mask[input.id()] = is_float(input.dtype()) && has_infinity(input);
      if (is_mask[input.id()] && !follows_product[node.first_value_id]) is_mask[node.first_value_id] = true;
    }
  });
  return is_mask;
}

/// The nodes that a softmax's operand is a sum or a choice of.
std::vector<bool> find_score_terms(const Graph& graph) {
  std::vector<bool> is_term(graph.value_count());
  for (const Node* node : std::views::reverse(graph.body().nodes)) {
    const Op& op = node->op;
    const bool passes = op == Binary{BinaryFn::add} || op.as<Select>() || op.as<Reshape>() || op.as<Concat>();
    if (op.as<Softmax>() == nullptr && !(passes && is_term[node->first_value_id])) continue;
    for (const Value input : node->inputs) is_term[input.id()] = true;
  }
  return is_term;
}

/// The table of such a function is off by the same amount for small values as for large ones. That of its gate is then
/// multiplied by the value, and is finer too.
Value by_its_gate(Builder& b, const Op& op, const Values& in) {
  if (op == Unary{UnaryFn::gelu_tanh}) return op.decompose(b, in).value_or(Values(1))[0];
  if (op != Unary{UnaryFn::gelu} && op != Unary{UnaryFn::silu}) return {};
  const Value half = b.mul(in[0], 0.5);
  const Value gate = op == Unary{UnaryFn::silu} ? b.unary(UnaryFn::tanh, half)
                                                : b.unary(UnaryFn::erf, b.mul(in[0], std::numbers::sqrt2 / 2));
  return b.mul(half, b.add(gate, 1));
}

Value condition_in_floats(Builder& b, BinaryFn fn, const Values& in) {
  const Value x = b.cast(in[0], DType::f16);
  const Value y = b.cast(in[1], DType::f16);
  return fn == BinaryFn::bit_xor ? b.not_equal(x, y) : b.greater(b.add(x, y), fn == BinaryFn::bit_and ? 1.5 : 0.5);
}

}  // namespace

Graph use_native_arithmetic(const Graph& graph) {
  const std::vector<bool> follows_product = find_values_after_products(graph);
  return with_forms(graph, [&](Builder& b, const Node& old, const Values& in) -> Value {
    const Op& op = old.op;
    if (in.empty() || !is_float(in[0].dtype())) return {};
    if (const Value x = softplus_operand(op, in[0])) return b.add(b.relu(x), b.log(b.add(b.exp(b.neg(b.abs(x))), 1)));
    if (op == MatMul{} && in[0].dim(-1) == 1) return b.mul(in[0], in[1]);
    const auto* gather = op.as<Gather>();
    if (gather == nullptr || !follows_product[old.inputs[0].id()] || follows_product[old.inputs[1].id()] ||
        constant_of(in[1]) != nullptr || in[1].shape().product().range().highest > kMostSelectedPlaces)
      return {};
    return selected(b, in[0], in[1], gather->axis, old.types[0].shape);
  });
}

Graph use_finite_masks(const Graph& graph) {
  const std::vector<bool> follows_product = find_values_after_products(graph);
  const std::vector<bool> is_mask = find_infinite_masks(graph);
  const std::vector<bool> is_term = find_score_terms(graph);
  return with_forms(graph, [&](Builder& b, const Node& old, const Values& in) -> Value {
    if (!is_term[old.first_value_id] || !follows_product[old.first_value_id]) return {};
    if (old.op != Binary{BinaryFn::add} && old.op.as<Select>() == nullptr) return {};
    Values operands = in;
    for (size_t i = 0; i < in.size(); ++i) {
      if (is_mask[old.inputs[i].id()] || scalar_of(in[i]) == -kInfinity)
        operands[i] = b.select(b.equal(in[i], -kInfinity), kMask, in[i]);
    }
    return b.build(old.op, operands);
  });
}

Graph lift_attention_weights(const Graph& graph) {
  return with_forms(graph, [](Builder& b, const Node& old, const Values& in) -> Value {
    if (old.op != MatMul{} || in[0].dim(-1).range().highest <= kMostUnliftedKeys) return {};
    const Value weights = in[0].produced_by<Reshape>() != nullptr ? operand(in[0]) : in[0];
    if (weights.produced_by<Softmax>() == nullptr) return {};
    return b.mul(b.build(old.op, {b.mul(in[0], kLift), in[1]}), 1 / kLift);
  });
}

Graph use_native_half_ops(const Graph& graph) {
  const std::vector<bool> follows_product = find_values_after_products(graph);
  return with_forms(graph, [&](Builder& b, const Node& old, const Values& in) -> Value {
    if (const Value gated = in.size() == 1 && in[0].dtype() == DType::f16 ? by_its_gate(b, old.op, in) : Value())
      return gated;
    if (!follows_product[old.first_value_id]) return {};
    for (const BinaryFn fn : {BinaryFn::bit_and, BinaryFn::bit_or, BinaryFn::bit_xor}) {
      if (old.op == Binary{fn} && in[0].dtype() == DType::boolean) return condition_in_floats(b, fn, in);
    }
    const auto* pad = old.op.as<Pad>();
    const bool pads_channels =
        pad != nullptr && in[0].rank() > 2 && old.op != pad->restricted_to(in[0].rank() - 2, in[0].rank());
    return pads_channels ? old.op.decompose(b, in).value_or(Values(1))[0] : Value();
  });
}

void move_preparation_to_front(Graph& graph) {
  // Such nodes depend on others than their operands.
  if (any_node(graph, [](const Node& node) { return !node.regions.empty() || node.op.definition().defines_sizes; }))
    return;
  const std::vector<bool> follows_product = find_values_after_products(graph);
  std::vector<bool> is_early(graph.value_count());
  std::vector<const Node*>& nodes = graph.mutable_body().nodes;
  for (const Node* node : std::views::reverse(nodes)) {
    const bool leaves = std::ranges::any_of(node->inputs, [](Value x) { return x.dtype() != DType::f16; });
    if (!is_early[node->first_value_id] && (!leaves || follows_product[node->first_value_id])) continue;
    is_early[node->first_value_id] = true;
    for (const Value input : node->inputs) is_early[input.node().first_value_id] = true;
  }
  std::ranges::stable_partition(nodes, [&](const Node* node) { return is_early[node->first_value_id]; });
}

}  // namespace transom::engine
