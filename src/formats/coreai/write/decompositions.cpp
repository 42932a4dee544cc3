// Every high-level op has to carry a region that computes it from primitive ops, for a backend that has no kernel of
// its own. A primitive op does not broadcast, so operands are first widened to one shape.

#include "formats/coreai/write/decompositions.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace transom::coreai {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Sight = FunctionBuilder::Sight;

ValueId widened(FunctionBuilder& f, ValueId x, ValueId shape, const Ints& sizes) {
  return f.op("broadcast_to", {x, shape}, {f.element(x), sizes});
}

/// `x` in the shape of `model`.
ValueId like(FunctionBuilder& f, ValueId x, ValueId model) {
  return widened(f, x, f.shape_of(model), f.type(model).shape);
}

ValueId common_shape(FunctionBuilder& f, ValueId a, ValueId b) {
  return f.op("broadcast_shapes", {a, b}, {Element::u32, {std::max(f.type(a).shape[0], f.type(b).shape[0])}});
}

ValueId elementwise(FunctionBuilder& f, std::string_view name, ValueIds in, const ValueType& result) {
  if (result.is_fixed()) {
    for (ValueId& x : in) {
      if (f.type(x).shape != result.shape) x = widened(f, x, f.integers(result.shape, Element::u32), result.shape);
    }
    return f.op(name, in, result);
  }
  std::optional<ValueId> shape;
  for (const ValueId x : in) {
    if (f.type(x).rank() > 0) shape = shape ? common_shape(f, *shape, f.shape_of(x)) : f.shape_of(x);
  }
  for (ValueId& x : in) x = widened(f, x, shape.value_or(0), result.shape);
  return f.op(name, in, result);
}

ValueId with_number(FunctionBuilder& f, std::string_view name, ValueId x, double number) {
  return f.op(name, {x, like(f, f.scalar(f.element(x), number), x)}, f.type(x));
}

ValueId matmul(FunctionBuilder& f, ValueIds in, const ValueType& result) {
  const int64_t batch_rank = result.rank() - 2;
  if (batch_rank == 0) return f.op("batch_matmul", in, result);
  ValueId batch = f.integers(Ints(batch_rank, 1), Element::u32);
  for (const ValueId x : in) {
    if (const int64_t own = f.type(x).rank() - 2; own > 0)
      batch = common_shape(f, batch, f.part(f.shape_of(x), 0, own));
  }
  for (ValueId& x : in) {
    const ValueType own = f.type(x);
    Ints sizes = result.shape;
    std::copy(own.shape.end() - 2, own.shape.end(), sizes.end() - 2);
    x = widened(f, x, f.concat({batch, f.part(f.shape_of(x), own.rank() - 2, own.rank())}), sizes);
  }
  return f.op("batch_matmul", in, result);
}

/// The element that a maximum, or else a minimum, starts from.
double worst(Element element, bool for_maximum) {
  const DType dtype = traits_of(element).dtype;
  if (is_float(dtype)) return for_maximum ? -kInfinity : kInfinity;
  return static_cast<double>(for_maximum ? integer_limits(dtype).lowest : integer_limits(dtype).highest);
}

Block combining(FunctionBuilder& f, Element element, FunctionRef<ValueId(ValueId, ValueId)> combine) {
  return f.region({{element, {}}, {element, {}}}, Sight::isolated,
                  [&](const ValueIds& pair) { return ValueIds{combine(pair[0], pair[1])}; });
}

ValueId reduce(FunctionBuilder& f, std::string_view name, double start, ValueId x, ValueId axes, const Ints& sizes) {
  const Element element = f.element(x);
  Operation op{.name = "reduce", .operands = {x, axes, f.scalar(element, start)}};
  op.regions.push_back(combining(f, element, [&](ValueId a, ValueId b) { return f.op(name, {a, b}, {element, {}}); }));
  return f.add(std::move(op), {{element, sizes}})[0];
}

/// In float32, where neither the sum nor the count overflows.
ValueId mean(FunctionBuilder& f, ValueId x, ValueId axes, const ValueType& result) {
  const ValueId sum = reduce(f, "add", 0, f.cast(x, Element::f32), axes, result.shape);
  const Ints count{f.type(axes).shape[0]};
  const ValueId sizes = f.op("gather_along_axis", {f.shape_of(x), axes, f.integer(0)}, {Element::u32, count});
  const ValueId total = reduce(f, "mul", 1, f.cast(sizes, Element::f32), f.integers({0}), {1});
  return f.cast(f.op("divide", {sum, like(f, total, sum)}, f.type(sum)), result.element);
}

ValueId sigmoid(FunctionBuilder& f, ValueId x) {
  const ValueId denominator = with_number(f, "add", f.unary("exp", with_number(f, "mul", x, -1)), 1);
  return f.op("divide", {like(f, f.scalar(f.element(x), 1), x), denominator}, f.type(x));
}

ValueId softmax(FunctionBuilder& f, ValueId x, ValueId axis) {
  const ValueId wide = f.cast(x, Element::f32);
  const ValueType type = f.type(wide);
  const ValueId axes = f.reshape(axis, {1});
  // The axis is an argument here, so which size becomes 1 is not known.
  const auto across = [&](std::string_view name, double start, ValueId values) {
    return like(f, reduce(f, name, start, values, axes, Ints(type.rank(), kFlexible)), x);
  };
  const ValueId weights = f.unary("exp", f.op("sub", {wide, across("maximum", -kInfinity, wide)}, type));
  return f.cast(f.op("divide", {weights, across("add", 0, weights)}, type), f.element(x));
}

ValueId argmax(FunctionBuilder& f, ValueId x, ValueId axis, const ValueType& result) {
  const Element element = f.element(x);
  Operation op{.name = "reduce_index",
               .operands = {x, axis, f.scalar(element, worst(element, true)), f.scalar(result.element, 0)}};
  op.regions.push_back(combining(f, element, [&](ValueId best, ValueId candidate) {
    return f.op("greater", {candidate, best}, {Element::boolean, {}});
  }));
  return f.add(std::move(op), {result})[0];
}

/// The operands are x, a scale, a zero point and an offset, all for the whole tensor.
ValueId quantize(FunctionBuilder& f, const ValueIds& in, const ValueType& result) {
  const ValueId x = f.cast(in[0], Element::f32);
  const auto apply = [&](std::string_view name, ValueId y, size_t index) {
    return f.op(name, {y, like(f, f.cast(in[index], Element::f32), x)}, f.type(x));
  };
  const ValueId level = apply("add", f.unary("round", apply("divide", apply("sub", x, 3), 1)), 2);
  const ValueId raised = with_number(f, "maximum", level, worst(result.element, true));
  return f.cast(with_number(f, "minimum", raised, worst(result.element, false)), result.element);
}

ValueId dequantize(FunctionBuilder& f, const ValueIds& in, const ValueType& result) {
  const auto apply = [&](std::string_view name, ValueId y, size_t index) {
    return f.op(name, {y, like(f, f.cast(in[index], result.element), y)}, result);
  };
  return apply("add", apply("mul", apply("sub", f.cast(in[0], result.element), 2), 1), 3);
}

}  // namespace

ValueId decompose(FunctionBuilder& f, std::string_view op, const ValueIds& in, const ValueType& result) {
  constexpr std::string_view kBroadcasting = "broadcasting_";
  const ValueId x = in[0];
  const auto reduced = [&](std::string_view name, double start) {
    return reduce(f, name, start, x, in[1], result.shape);
  };
  if (op == "broadcasting_batch_matmul") return matmul(f, in, result);
  if (op.starts_with(kBroadcasting)) return elementwise(f, op.substr(kBroadcasting.size()), in, result);
  if (op == "relu") return with_number(f, "maximum", x, 0);
  if (op == "sigmoid") return sigmoid(f, x);
  if (op == "silu") return f.op("mul", {x, sigmoid(f, x)}, result);
  if (op == "quantize") return quantize(f, in, result);
  if (op == "dequantize") return dequantize(f, in, result);
  if (op == "softmax") return softmax(f, x, in[1]);
  if (op == "argmax") return argmax(f, x, in[1], result);
  if (op == "reduce_mean") return mean(f, x, in[1], result);
  if (op == "reduce_sum") return reduced("add", 0);
  if (op == "reduce_product") return reduced("mul", 1);
  if (op == "reduce_max") return reduced("maximum", worst(result.element, true));
  if (op == "reduce_min") return reduced("minimum", worst(result.element, false));
  if (op == "any") return reduced("bitwise_or", 0);
  if (op == "all") return reduced("bitwise_and", 1);
  fail_internally("{} has no decomposition", op);
}

}  // namespace transom::coreai
