// The runtime already rounds each float16 result and sums in float32, as the engine does (N1). The other reported
// behaviours, N2 to N7, are spelled out as arithmetic around the ops that have them.

#include "engine/numerics.h"

#include <algorithm>

#include "engine/limits.h"
#include "tensor/half.h"
#include "transforms/bounds.h"
#include "transforms/patterns.h"
#include "transforms/rewrite.h"

namespace transom::engine {
namespace {

using namespace patterns;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLogarithmOfZero = -45440;
constexpr double kLargestSoftplus = 10.4;
/// Beside larger weights, the few that are flushed to zero are less than their rounding.
constexpr double kFaintWeights = 0x1p-7;

/// The distance between the knots of a function's table, at which lines between them have the published error.
std::optional<double> knot_spacing(const Op& op) {
  // No figure is published for erf, whose curve is much like that of tanh.
  if (op == Unary{UnaryFn::tanh} || op == Unary{UnaryFn::erf}) return 0.125;
  if (op == Unary{UnaryFn::gelu} || op == Unary{UnaryFn::gelu_tanh}) return 0.25;
  if (op == Unary{UnaryFn::sigmoid}) return 0.5;
  return has_coarse_table(op) ? std::optional(1.0) : std::nullopt;
}

bool sums_products(const Op& op) {
  return op.as<Conv>() || op.as<ConvTranspose>() || op.as<Linear>() || op.as<MatMul>();
}

bool shifts_last_axis(const Op& op) {
  const auto* slice = op.as<Slice>();
  return slice != nullptr && !slice->begin.empty() && slice->begin.back() != 0;
}

Value from_table(Builder& b, const Op& op, Value x, double spacing) {
  const Value steps = b.mul(b.build(Activation{ActivationFn::clamp, -Half::kMax, Half::kMax}, {x}), 1 / spacing);
  const Value knot = b.floor(steps);
  const Value below = b.build(op, {b.mul(knot, spacing)});
  const Value above = b.build(op, {b.mul(b.add(knot, 1), spacing)});
  return b.add(below, b.mul(b.sub(steps, knot), b.sub(above, below)));
}

Value infinite_beyond(Builder& b, Value x, double limit) {
  return b.select(b.greater(b.abs(x), limit), b.mul(x, kInfinity), x);
}

Value without_nan(Builder& b, Value x, double replacement) { return b.select(b.equal(x, x), x, replacement); }

class Simulation {
 public:
  Value operator()(Builder& b, const Node& old, const Values& in) {
    const Op& op = old.op;
    if (in.empty() || old.types[0].dtype != DType::f16 || !old.regions.empty()) return {};
    if (op.as<Cast>() != nullptr && is_float(in[0].dtype()) && in[0].node().op.as<Parameter>() != nullptr)
      return without_nan(b, b.build(op, in), kInfinity);
    if (sums_products(op)) return infinite_beyond(b, b.build(op, flushed(b, in)), largest_result(old));
    if (shifts_last_axis(op)) return infinite_beyond(b, b.build(op, in), largest_result(old));
    if (const std::optional<double> spacing = knot_spacing(op))
      return b.cast(from_table(b, op, b.cast(in[0], DType::f32), *spacing), DType::f16);
    if (op == Unary{UnaryFn::silu}) {
      const Op gate = Unary{UnaryFn::sigmoid};
      const Value x = b.cast(in[0], DType::f32);
      return b.cast(b.mul(x, from_table(b, gate, x, knot_spacing(gate).value_or(1))), DType::f16);
    }
    if (const Value x = softplus_operand(op, in[0]))
      return b.select(b.greater(x, kLargestSoftplus), 0, b.build(op, in));
    if (op == Unary{UnaryFn::log}) return b.max(b.build(op, in), kLogarithmOfZero);
    if (op == Unary{UnaryFn::sqrt} || op == Binary{BinaryFn::sub}) return without_nan(b, b.build(op, in), 0);
    return {};
  }

 private:
  Values flushed(Builder& b, Values operands) {
    for (Value& x : std::span(operands).first(2)) {
      if (constant_of(x) != nullptr && ranges_(*constant_of(x)).magnitude() > kFaintWeights) continue;
      x = b.select(b.less(b.abs(x), Half::kSmallestNormal), 0, x);
    }
    return operands;
  }

  ConstantRanges ranges_;
};

}  // namespace

double largest_result(const Node& node) {
  constexpr double kStepBelowLargestSum = 16;
  if (sums_products(node.op)) return kLargestSum - kStepBelowLargestSum;
  return shifts_last_axis(node.op) ? kLargestShifted : Half::kMax;
}

bool has_coarse_table(const Op& op) {
  return op == Unary{UnaryFn::sin} || op == Unary{UnaryFn::cos} || op == Unary{UnaryFn::atan};
}

Graph with_engine_numerics(const Graph& graph) {
  Simulation simulation;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) {
    const Value result = simulation(b, old, in);
    return result ? std::optional(Values{result}) : std::nullopt;
  });
}

}  // namespace transom::engine
