// Each op is built again on float16 operands, and its results are cast back to their old type. The next op's cast
// undoes that one, so casts only remain at the borders of float32. A result that is held scaled is wrapped in the
// product that restores it, and the next op takes the scaled tensor from a side table.

#include "transforms/half/narrow.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tensor/half.h"
#include "transforms/half/scaling.h"
#include "transforms/patterns.h"
#include "transforms/precision.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::half {
namespace {

/// An epsilon must not round to zero.
double kept_nonzero(double number) {
  return number == 0 || std::abs(number) >= Half::kSmallest ? number : std::copysign(Half::kSmallest, number);
}

double rounded(double number) { return static_cast<float>(Half(static_cast<float>(number))); }

/// Whether float16 has the number to its full precision.
bool is_normal(double number) {
  return number == 0 || !std::isfinite(number) ||
         (std::abs(number) >= Half::kSmallestNormal && std::abs(number) <= Half::kMax);
}

/// A file holds these in float16, and calibration has to see what that does.
template <class Norm, class... Others>
Op with_rounded_epsilon(const Op& op) {
  if (const Norm* found = op.as<Norm>()) {
    Norm norm = *found;
    norm.epsilon = rounded(kept_nonzero(norm.epsilon));
    return norm;
  }
  if constexpr (sizeof...(Others) > 0) return with_rounded_epsilon<Others...>(op);
  return op;
}

/// The op with attributes that float16 can hold, if there is one that does the same.
std::optional<Op> with_half_attributes(const Op& op) {
  if (const auto* pad = op.as<Pad>()) return is_normal(pad->value) ? std::optional(op) : std::nullopt;
  if (const auto* quantize = op.as<FakeQuantize>()) {
    const FakeQuantize narrow{rounded(quantize->scale), quantize->zero_point, quantize->is_signed};
    return is_normal(quantize->scale) ? std::optional<Op>(narrow) : std::nullopt;
  }
  const auto* activation = op.as<Activation>();
  if (activation == nullptr) return with_rounded_epsilon<LayerNorm, InstanceNorm, BatchNorm>(op);
  if (activation->fn != ActivationFn::clamp)
    return is_normal(activation->alpha) && is_normal(activation->beta) ? std::optional(op) : std::nullopt;
  // The operand fits, so a bound beyond the range does nothing.
  const auto bound = [](double number) {
    return std::isinf(number) ? number : kept_nonzero(std::clamp(number, -Half::kMax, Half::kMax));
  };
  const Activation clamp{ActivationFn::clamp, bound(activation->alpha), bound(activation->beta)};
  return rounded(clamp.alpha) < rounded(clamp.beta) ? std::optional<Op>(clamp) : std::nullopt;
}

Value times_power(Builder& b, Value x, int exponent) { return exponent == 0 ? x : b.mul(x, std::ldexp(1, exponent)); }

/// Once each row's maximum is taken off, whatever overflows is -inf, and rightly gets no weight.
Value shifted(Builder& b, Value scores, int64_t axis) { return b.sub(scores, b.reduce(ReduceFn::max, scores, {axis})); }

/// An op that is not homogeneous, on an operand that is held scaled.
Value in_form(Builder& b, const Op& op, Value x, const Scaling& scaling) {
  const int exponent = scaling.operands[0];
  if (scaling.form == Scaling::Form::shifted)
    return b.build(op, {times_power(b, shifted(b, x, op.as<Softmax>()->axis), exponent)});
  const double limit = std::ldexp(Half::kMax / 2, -exponent);
  const Value restored = times_power(b, b.build(Activation{ActivationFn::clamp, -limit, limit}, {x}), exponent);
  const Value result = b.build(op, {restored});
  if (scaling.form == Scaling::Form::saturated) return result;
  return b.add(b.relu(x), times_power(b, b.sub(result, b.relu(restored)), -exponent));
}

}  // namespace

class Narrower::Run {
 public:
  Run(const Narrower& narrower, FunctionRef<Reason(const Node&)> exemption)
      : narrower_(narrower), exemption_(exemption), scaled_(narrower.graph_.value_count()) {}

  Narrowed run() && {
    Graph graph = rebuild(narrower_.graph_, simplify_node,
                          [this](Builder& b, const Node& old, const Values& inputs) { return narrow(b, old, inputs); });
    return {std::move(graph), std::move(kept_)};
  }

 private:
  /// A float16 tensor that holds a value times 2^-exponent.
  struct Scaled {
    Value tensor;
    int exponent = 0;
  };

  bool is_candidate(const Node& node) const {
    const Roles& roles = narrower_.roles_;
    const auto is_wide = [](Value x) { return is_float(x.dtype()) && x.dtype() != DType::f16; };
    // The areas of boxes overflow.
    if (node.op.as<NonMaxSuppression>() != nullptr) return false;
    return computes_on_floats(node) && !roles.is_in_loop(node) && std::ranges::any_of(node.inputs, is_wide) &&
           (roles.is_signal(node.result()) ||
            std::ranges::any_of(node.inputs, [&](Value x) { return roles.is_signal(x); }));
  }

  /// A factor that is too small for float16 would take the digits of the whole result with it.
  bool has_faint_factor(const Node& node) const {
    const bool multiplies = node.op == Binary{BinaryFn::mul} || node.op == Binary{BinaryFn::div} || is_product(node.op);
    const auto is_faint = [&](Value x) {
      const Interval& range = narrower_.magnitudes_.range(x, node);
      if (constant_of(x) != nullptr) return range.magnitude() > 0 && range.magnitude() < Half::kSmallestNormal;
      return !narrower_.roles_.is_signal(x) && range.lowest > 0 && range.lowest < Half::kSmallestNormal;
    };
    // A learned gain for each channel, as on a residual branch, is left to calibration.
    const auto is_number = [&](Value x) { return is_product(node.op) || x.shape().product() == 1; };
    return multiplies &&
           std::ranges::any_of(std::span(node.inputs).first(2), [&](Value x) { return is_number(x) && is_faint(x); });
  }

  std::optional<Values> narrow(Builder& b, const Node& old, const Values& inputs) {
    if (!is_candidate(old)) return std::nullopt;
    const auto keep = [&](Reason reason) {
      kept_.emplace_back(&old, reasons_[&old] = reason);
      return std::nullopt;
    };
    const Reason exempted = exemption_(old);
    const Reason ruled = narrower_.precise_[old.first_value_id];
    if (exempted != Reason::none || ruled != Reason::none)
      return keep(ruled == Reason::none || exempted == Reason::selected ? exempted : ruled);
    if (const auto scores = narrower_.attention_scores_.find(&old);
        scores != narrower_.attention_scores_.end() && reasons_.contains(scores->second))
      return keep(reasons_.at(scores->second));
    if (has_faint_factor(old)) return keep(Reason::underflow);

    std::vector<int> held;
    for (const Value input : old.inputs) held.push_back(scaled_[input.id()].exponent);
    const auto largest_result = narrower_.marks_.largest_result;
    const Scaling scaling = plan_scaling(old, held, largest_result != nullptr ? largest_result(old) : Half::kMax,
                                         narrower_.roles_, narrower_.magnitudes_);
    if (scaling.obstacle != Reason::none) {
      if (scaling.form != Scaling::Form::shifted) return keep(scaling.obstacle);
      // Scores that come in float32 are shifted there.
      const Value scores = b.cast(shifted(b, inputs[0], old.op.as<Softmax>()->axis), DType::f16);
      return cast_results(b, b.build_node(old.op, {scores}), old);
    }
    const std::optional<Op> op = with_half_attributes(scaling.op);
    if (!op) return keep(Reason::underflow);

    Values operands = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_float(inputs[i].dtype())) operands[i] = in_half(b, old.inputs[i], inputs[i], scaling.operands[i]);
    }
    const Values results = scaling.form == Scaling::Form::plain ? b.build_node(*op, operands)
                                                                : Values{in_form(b, *op, operands[0], scaling)};
    if (scaling.result == 0) return cast_results(b, results, old);
    scaled_[old.first_value_id] = {results[0], scaling.result};
    return Values{b.mul(b.cast(results[0], old.types[0].dtype), std::ldexp(1, scaling.result))};
  }

  /// An operand times 2^-exponent.
  Value in_half(Builder& b, Value old, Value copy, int exponent) {
    if (const Scaled& scaled = scaled_[old.id()];
        scaled.tensor && std::abs(scaled.exponent - exponent) <= kMostExponent)
      return times_power(b, scaled.tensor, scaled.exponent - exponent);
    if (const std::optional<double> number = scalar_of(copy))
      return b.full(DType::f16, copy.shape(), kept_nonzero(std::ldexp(*number, -exponent)));
    const bool is_half_already = copy.produced_by<Cast>() != nullptr && copy.node().inputs[0].dtype() == DType::f16;
    if (is_half_already) return times_power(b, b.cast(copy, DType::f16), -exponent);
    // A weight that two branches use is still stored once.
    const auto known = weights_.find({old.id(), exponent});
    if (known != weights_.end()) return b.constant(known->second);
    // A factor with all the weight's axes is applied on the way into the file.
    const Value factor = b.full(copy.dtype(), Shape::filled(copy.rank(), 1), std::ldexp(1, -exponent));
    const Value narrow = b.cast(exponent == 0 ? copy : b.mul(copy, factor), DType::f16);
    if (const Tensor* tensor = constant_of(narrow)) weights_.emplace(std::pair(old.id(), exponent), *tensor);
    return narrow;
  }

  const Narrower& narrower_;
  FunctionRef<Reason(const Node&)> exemption_;
  /// By the ids of the old values.
  std::vector<Scaled> scaled_;
  std::map<std::pair<size_t, int>, Tensor> weights_;
  std::vector<std::pair<const Node*, Reason>> kept_;
  std::map<const Node*, Reason> reasons_;
};

Narrower::Narrower(const Prepared& prepared, Evidence evidence)
    : graph_(prepared.graph),
      marks_(prepared.marks),
      evidence_(std::move(evidence)),
      roles_(graph_, prepared.marks, constants_),
      magnitudes_(graph_, roles_, evidence_, constants_),
      precise_(find_precise_ops(graph_, prepared.marks, roles_, magnitudes_)) {
  if (!prepared.marks.keeps_attention_whole) return;
  const std::vector<int> uses = count_uses(graph_);
  for (const Node* node : roles_.nodes()) {
    const std::optional<patterns::AttentionParts> attention = patterns::as_attention(*node, uses);
    if (!attention) continue;
    for (const Node* step : std::span(attention->steps).subspan(1))
      attention_scores_.emplace(step, attention->steps[0]);
  }
}

Narrowed Narrower::narrow(FunctionRef<Reason(const Node&)> exemption) const { return Run(*this, exemption).run(); }

Evidence assumed_evidence(const Graph& graph) {
  Evidence evidence;
  for (const Value input : graph.inputs())
    evidence.inputs.push_back(Interval::within(is_integer(input.dtype()) ? 1 << 16 : 1 << 10));
  return evidence;
}

Graph narrow_unmeasured(const Prepared& prepared) {
  return Narrower(prepared, assumed_evidence(prepared.graph)).narrow([](const Node&) { return Reason::none; }).graph;
}

}  // namespace transom::half
