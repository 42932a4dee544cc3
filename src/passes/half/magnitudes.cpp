#include "passes/half/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"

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

Interval widened(const Interval& range, double factor) {
  return {range.lowest < 0 ? range.lowest * factor : range.lowest / factor,
          range.highest > 0 ? range.highest * factor : range.highest / factor};
}

}  // namespace

Magnitudes::Magnitudes(const Graph& graph, const Roles& roles, const Evidence& evidence, ConstantRanges& constants)
    : roles_(roles),
      evidence_(evidence),
      proven_(graph, {evidence.inputs}, constants),
      proven_at_measured_sizes_(graph, {evidence.inputs, evidence.measured_sizes}, constants),
      likely_(graph,
              {evidence.inputs, {}, [this](Value value, const Interval& bound) { return anchored(value, bound); }},
              constants) {}

Interval Magnitudes::anchored(Value value, const Interval& propagated) const {
  const Node& node = value.node();
  if (constant_of(value) != nullptr) return propagated;
  const std::optional<Measurement> measured =
      evidence_.measured.empty() ? std::nullopt : evidence_.measured[value.id()];
  if (!measured) {
    const bool is_assumed = is_float(value.dtype()) && roles_.is_signal(value) && has_loose_bound(node, propagated);
    return is_assumed ? clamped(propagated, Interval::within(kAssumedActivation)) : propagated;
  }
  // A gather from a table keeps the whole table's range, whichever rows the runs have read.
  const bool is_exact = only_moves_data(node.op) || amplifies(node);
  if (is_exact && !std::isinf(propagated.magnitude())) return hull(propagated, measured->range);
  const double growth = proven_[value].magnitude() / proven_at_measured_sizes_[value].magnitude();
  const double factor = kMargin * (std::isfinite(growth) ? std::max(growth, 1.0) : 1);
  return hull(clamped(propagated, widened(measured->range, factor)), measured->range);
}

const Interval& Magnitudes::range(Value value, const Node& user) const {
  return roles_.has_tight_bound(user.result()) ? proven_[value] : likely_[value];
}

std::optional<double> Magnitudes::faintest(Value value) const {
  if (evidence_.measured.empty() || !evidence_.measured[value.id()]) return std::nullopt;
  return evidence_.measured[value.id()]->faintest;
}

}  // namespace transom::half
