#include "transforms/half/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/ops.h"

namespace transom::half {
namespace {

/// Other inputs than the measured ones give values this much larger, or nearer to zero.
constexpr double kMargin = 4;
/// What an activation is taken to stay within where nothing was measured.
constexpr double kAssumedActivation = 128;

/// Whether a margin on the op's operand has to become a wider one on its result.
bool amplifies(const Node& node) {
  const Op& op = node.op;
  return op == Unary{UnaryFn::exp} || op == Unary{UnaryFn::expm1} || op == Unary{UnaryFn::sinh} ||
         op == Unary{UnaryFn::cosh} || op == Binary{BinaryFn::pow} ||
         (op == Binary{BinaryFn::mul} && node.inputs[0] == node.inputs[1]);
}

/// Whether the op's bound says little of what it gives in a real model.
bool has_loose_bound(const Node& node, const Interval& bound) {
  const bool multiplies_tensors =
      node.op == Binary{BinaryFn::mul} && std::ranges::none_of(node.inputs, constant_of) && !amplifies(node);
  return is_product(node.op) || multiplies_tensors || node.op == Binary{BinaryFn::div} ||
         node.op.as<Parameter>() != nullptr || std::isinf(bound.magnitude());
}

double growth_left(const Graph& graph, const Bindings& measured) {
  constexpr double kLargestSize = 0x1p24;
  double growth = 1;
  for (const Dim& symbol : input_symbols(graph)) {
    const auto size = static_cast<double>(std::max<int64_t>(measured.find(symbol).value_or(1), 1));
    growth *= std::max(std::min(static_cast<double>(symbol.range().highest), kLargestSize) / size, 1.0);
  }
  return growth;
}

Interval widened(const Interval& range, double factor) {
  return {range.lowest < 0 ? range.lowest * factor : range.lowest / factor,
          range.highest > 0 ? range.highest * factor : range.highest / factor};
}

}  // namespace

Magnitudes::Magnitudes(const Graph& graph, const Roles& roles, const Evidence& evidence, ConstantRanges& constants)
    : roles_(roles),
      evidence_(evidence),
      most_growth_(growth_left(graph, evidence.measured_sizes)),
      proven_(graph, {evidence.inputs}, constants),
      proven_at_measured_sizes_(graph, {evidence.inputs, evidence.measured_sizes}, constants),
      likely_(graph,
              {evidence.inputs, {}, [this](Value value, const Interval& bound) { return anchored(value, bound); }},
              constants),
      faintest_(graph.value_count()) {
  for (size_t id = 0; id < evidence.measured.size(); ++id) {
    if (evidence.measured[id]) faintest_[id] = evidence.measured[id]->faintest;
  }
  for (const Node* node : roles.nodes()) {
    std::optional<double>& moved = faintest_[node->first_value_id];
    for (size_t i = 0; only_moves_data(node->op) && i < node->inputs.size(); ++i) {
      const std::optional<double> part = is_data_operand(node->op, i) ? faintest(node->inputs[i]) : std::nullopt;
      if (part) moved = std::min(*part, moved.value_or(*part));
    }
  }
}

Interval Magnitudes::anchored(Value value, const Interval& propagated) const {
  const Node& node = value.node();
  // A gather from a table keeps the whole table's range, whichever rows the runs have read, and a choice keeps its
  // constant.
  const bool selects = node.op.as<Select>() != nullptr;
  if (constant_of(value) != nullptr || (only_moves_data(node.op) && !selects) ||
      (selects && std::ranges::any_of(node.inputs, constant_of)))
    return propagated;
  const std::optional<Measurement> measured =
      evidence_.measured.empty() ? std::nullopt : evidence_.measured[value.id()];
  if (!measured) {
    const bool is_assumed = is_float(value.dtype()) && roles_.is_signal(value) && has_loose_bound(node, propagated);
    return is_assumed ? clamped(propagated, Interval::within(kAssumedActivation)) : propagated;
  }
  if (amplifies(node) && !std::isinf(propagated.magnitude())) return hull(propagated, measured->range);
  // Bounds grow with every sum on the way, even where one undoes another, so they only tell whether there is one.
  const double growth = proven_[value].magnitude() / proven_at_measured_sizes_[value].magnitude();
  const bool is_quadratic = node.op.as<MatMul>() != nullptr && std::ranges::none_of(node.inputs, constant_of);
  const double margin = is_quadratic ? kMargin * kMargin : kMargin;
  const double factor = margin * (measured->may_grow && growth > 1 ? std::min(growth, most_growth_) : 1);
  return hull(clamped(propagated, widened(measured->range, factor)), measured->range);
}

const Interval& Magnitudes::range(Value value, const Node& user) const {
  return roles_.has_tight_bound(user.result()) ? proven_[value] : likely_[value];
}

}  // namespace transom::half
