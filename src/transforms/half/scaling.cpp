// A value that may overflow float16 is held divided by a power of two, which changes none of its digits. How an op
// passes such a factor on follows from its algebra:
//
//     f(2^-e x, 2^-e y) = 2^-e f(x, y)      sums, means, pooling, ReLU and all that moves data
//     f(2^-a x, 2^-b y) = 2^-(a+b) f(x, y)  products; the factor is folded into the weights or tables if there are any
//     f(2^-e x)         = f(x)              norms, with their epsilon scaled too, and comparisons
//
// So a long sum becomes a mean, a Fourier transform has its scale in its tables, and the residual stream of a language
// model is held smaller from where it grows large up to the last norm. Activations and softmax have forms of their own,
// and any other op needs its operands at their true size. The price is paid at the other end of the range, so a scaling
// under which small values vanish is not taken.

#include "transforms/half/scaling.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/ops.h"
#include "tensor/half.h"

namespace transom::half {
namespace {

/// For a value of which nothing was measured.
constexpr int kMostUnmeasuredExponent = 6;
/// What a value's typical element may be scaled down to.
constexpr double kFaintestHeld = 4 * Half::kSmallestNormal;
/// What the largest of some weights may be scaled down to.
constexpr double kFaintestWeights = 0x1p-8;

bool is_homogeneous(const Op& op) {
  if (const auto* pad = op.as<Pad>())
    return pad->mode != PadMode::constant || pad->value == 0 || std::isinf(pad->value);
  if (const auto* reduce = op.as<Reduce>()) return reduce->fn != ReduceFn::prod;
  if (const auto* scatter = op.as<ScatterAlong>()) return scatter->mode != ScatterMode::mul;
  if (const auto* activation = op.as<Activation>()) return activation->fn == ActivationFn::leaky_relu;
  return only_moves_data(op) || op == Binary{BinaryFn::add} || op == Binary{BinaryFn::sub} ||
         op == Binary{BinaryFn::min} || op == Binary{BinaryFn::max} || op == Unary{UnaryFn::neg} ||
         op == Unary{UnaryFn::abs} || op == Unary{UnaryFn::relu} || op.as<CumSum>() || op.as<Pool>() ||
         op.as<Upsample>() || op.as<ResizeLinear>() || op.as<VectorNorm>() || op.as<FakeQuantizeDynamic>();
}

bool only_compares(const Op& op) {
  const auto* binary = op.as<Binary>();
  return (binary != nullptr && is_comparison(binary->fn)) || op == Unary{UnaryFn::sign} || op.as<ArgExtreme>() ||
         op.as<ArgSort>();
}

Scaling::Form form_of(const Op& op) {
  using enum UnaryFn;
  const auto is_any_of = [&](std::initializer_list<UnaryFn> functions) {
    return op.as<Unary>() != nullptr && std::ranges::count(functions, op.as<Unary>()->fn) > 0;
  };
  const auto* activation = op.as<Activation>();
  const bool is_elu = activation != nullptr && activation->fn == ActivationFn::elu;
  const bool is_bounded =
      activation != nullptr && !is_elu &&
      (activation->fn == ActivationFn::clamp ? std::max(-activation->alpha, activation->beta) < Half::kMax / 2
                                             : std::abs(activation->alpha) > 1e-3);
  if (is_any_of({sigmoid, tanh, erf, atan}) || is_bounded) return Scaling::Form::saturated;
  if (is_any_of({silu, gelu, gelu_tanh, softplus}) || is_elu) return Scaling::Form::ramp;
  return op.as<Softmax>() != nullptr ? Scaling::Form::shifted : Scaling::Form::plain;
}

/// The op for an operand that is held at this exponent, if it is a norm.
template <class Norm, class... Others>
std::optional<Op> rescaled_norm(const Op& op, int exponent) {
  if (const Norm* found = op.as<Norm>()) {
    Norm norm = *found;
    norm.epsilon = std::ldexp(norm.epsilon, -2 * exponent);
    return norm;
  }
  if constexpr (sizeof...(Others) > 0) return rescaled_norm<Others...>(op, exponent);
  return std::nullopt;
}

class Planner {
 public:
  Planner(const Node& node, const std::vector<int>& held, double largest_result, const Roles& roles,
          const Magnitudes& magnitudes)
      : node_(node),
        held_(held),
        largest_result_(largest_result),
        roles_(roles),
        magnitudes_(magnitudes),
        plan_{node.op, std::vector<int>(held.size())} {}

  Scaling plan() && {
    const Op& op = node_.op;
    if (is_homogeneous(op) || only_compares(op)) {
      plan_common_exponent();
    } else if (op == Binary{BinaryFn::mul} || (is_product(op) && op.as<Recurrent>() == nullptr)) {
      plan_product();
    } else if (op == Binary{BinaryFn::div}) {
      plan_quotient();
    } else if (op.as<LayerNorm>() || op.as<InstanceNorm>() || op.as<RmsNorm>()) {
      plan_.operands[0] = least_exponent(0);
    } else if (form_of(op) != Scaling::Form::plain && needed(node_.inputs[0]) > 0) {
      plan_.form = form_of(op);
      plan_.operands[0] = least_exponent(0);
      plan_.result = plan_.form == Scaling::Form::ramp ? plan_.operands[0] : 0;
    }
    if (!plan_.operands.empty())
      plan_.op = rescaled_norm<LayerNorm, InstanceNorm, RmsNorm, VectorNorm>(op, plan_.operands[0]).value_or(op);
    plan_.obstacle = find_obstacle();
    return std::move(plan_);
  }

 private:
  double magnitude(Value x) const { return is_float(x.dtype()) ? magnitudes_.range(x, node_).magnitude() : 0; }

  /// The least exponent at which the value fits.
  int needed(Value x) const {
    const double excess = magnitude(x) / (x == node_.result() ? largest_result_ : Half::kMax);
    return excess <= 1 ? 0 : static_cast<int>(std::min(std::ceil(std::log2(excess)), 1000.0));
  }
  /// An operand that comes scaled stays so, which saves an op.
  int least_exponent(size_t index) const { return std::max(held_[index], needed(node_.inputs[index])); }

  void plan_common_exponent() {
    int exponent = needed(node_.result());
    for (size_t i = 0; i < held_.size(); ++i) exponent = std::max(exponent, least_exponent(i));
    for (size_t i = 0; i < held_.size(); ++i) plan_.operands[i] = is_float(node_.inputs[i].dtype()) ? exponent : 0;
    plan_.result = is_float(node_.types[0].dtype) ? exponent : 0;
  }

  void plan_product() {
    std::vector<int>& operands = plan_.operands;
    const size_t factor = constant_of(node_.inputs[0]) != nullptr ? 0 : 1;
    for (size_t i = 0; i < 2; ++i) operands[i] = least_exponent(i);
    int missing = needed(node_.result()) - operands[0] - operands[1];
    // A constant takes as much of the change as it has room for, upward too.
    if (const Value weights = node_.inputs[factor]; missing != 0 && constant_of(weights) && magnitude(weights) > 0) {
      const auto most = static_cast<int>(std::floor(std::log2(magnitude(weights) / kFaintestWeights)));
      const auto least = static_cast<int>(std::ceil(std::log2(magnitude(weights) / Half::kMax)));
      const int change = std::clamp(missing, std::min(least, 0), std::max(most, 0));
      operands[factor] += change;
      missing -= change;
    }
    if (missing > 0 && node_.inputs[0] == node_.inputs[1]) {
      operands[0] = operands[1] += (missing + 1) / 2;
    } else if (missing > 0) {
      const bool first_is_larger = magnitude(node_.inputs[0]) > magnitude(node_.inputs[1]);
      operands[constant_of(node_.inputs[factor]) != nullptr ? 1 - factor : first_is_larger ? 0 : 1] += missing;
    }
    plan_.result = operands[0] + operands[1];
    if (operands.size() == 3) operands[2] = plan_.result;
  }

  void plan_quotient() {
    plan_.operands[1] = least_exponent(1);
    plan_.operands[0] = std::max(least_exponent(0), plan_.operands[1] + needed(node_.result()));
    plan_.result = plan_.operands[0] - plan_.operands[1];
  }

  Reason find_obstacle() const {
    for (size_t i = 0; i < held_.size(); ++i) {
      const Value x = node_.inputs[i];
      const bool is_oversized = constant_of(x) != nullptr && needed(x) > 0;
      if (is_oversized || !fits(x, plan_.operands[i])) return Reason::overflow;
    }
    if (!std::ranges::all_of(node_.results(), [&](Value result) { return fits(result, plan_.result); }))
      return Reason::overflow;
    // Weights in float32 are too costly to choose on a suspicion, so calibration decides on those.
    if (roles_.weights(node_) > 0) return Reason::none;
    // A small term of a sum does not matter.
    for (size_t i = 0; i < held_.size() && (!is_homogeneous(node_.op) || node_.op.as<VectorNorm>()); ++i) {
      if (vanishes(node_.inputs[i], plan_.operands[i])) return Reason::overflow;
    }
    return vanishes(node_.result(), plan_.result) ? Reason::overflow : Reason::none;
  }

  bool fits(Value x, int exponent) const {
    return std::abs(exponent) <= kMostExponent && std::ldexp(magnitude(x), -exponent) <= Half::kMax;
  }

  bool vanishes(Value x, int exponent) const {
    if (exponent <= 0 || constant_of(x) != nullptr) return false;
    const std::optional<double> faintest = magnitudes_.faintest(x);
    return faintest ? std::ldexp(*faintest, -exponent) < kFaintestHeld : exponent > kMostUnmeasuredExponent;
  }

  const Node& node_;
  const std::vector<int>& held_;
  double largest_result_;
  const Roles& roles_;
  const Magnitudes& magnitudes_;
  Scaling plan_;
};

}  // namespace

Scaling plan_scaling(const Node& node, const std::vector<int>& held, double largest_result, const Roles& roles,
                     const Magnitudes& magnitudes) {
  return Planner(node, held, largest_result, roles, magnitudes).plan();
}

}  // namespace transom::half
