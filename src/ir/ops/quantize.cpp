#include "ir/ops/quantize.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/type_rule.h"
#include "tensor/half.h"

namespace transom {
namespace {

Types same_floats(const TypeRule& rule) {
  TypeRule::expect_kind(rule.only_input().dtype, DKind::floating, DKind::floating);
  return {rule.input(0)};
}

/// In float16 the quotient is too coarse for ties to mean anything, and Core ML has no exact rounding.
Value nearest(Builder& b, Value x) {
  return x.dtype() == DType::f16 ? b.floor(b.add(x, 0.5)) : b.unary(UnaryFn::round, x);
}

}  // namespace

Types FakeQuantize::types(TypeRule& rule) const {
  check(scale > 0 && std::isfinite(scale), "cannot quantize with the scale {}", scale);
  check(lowest() <= 0 && highest() >= 0, "{} is no zero point of {}", zero_point, integers());
  return same_floats(rule);
}

std::optional<Values> FakeQuantize::decompose(Builder& b, const Values& in) const {
  const auto [least, most] = integer_limits(integers());
  const Activation saturate{ActivationFn::clamp, static_cast<double>(least - zero_point),
                            static_cast<double>(most - zero_point)};
  return Values{b.mul(nearest(b, b.build(saturate, {b.div(in[0], scale)})), scale)};
}

Types FakeQuantizeDynamic::types(TypeRule& rule) const {
  check(levels > 0 && levels <= 255, "cannot quantize to {} levels", levels);
  return same_floats(rule);
}

std::optional<Values> FakeQuantizeDynamic::decompose(Builder& b, const Values& in) const {
  const Value x = in[0];
  const Ints axes = axis_range(0, x.rank());
  const Value lowest = b.min(b.reduce(ReduceFn::min, x, axes), 0);
  const Value span = b.sub(b.max(b.reduce(ReduceFn::max, x, axes), 0), lowest);
  const double finest = x.dtype() == DType::f16 ? Half::kSmallestNormal : std::numeric_limits<float>::min();
  const Value scale = b.max(b.div(span, levels), finest);
  const Value least = nearest(b, b.div(lowest, scale));
  return Values{b.mul(b.min(b.max(nearest(b, b.div(x, scale)), least), b.add(least, levels)), scale)};
}

bool has_quantizers(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return is_quantizer(node.op); });
}

}  // namespace transom
