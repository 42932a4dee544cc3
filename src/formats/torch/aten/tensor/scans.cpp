// Running results and differences along an axis.

#include "compose/scan.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

Value cumulative_sum(Builder& b, Value x, int64_t axis) { return b.build(CumSum{axis}, {x}); }

template <Value (*kScan)(Builder&, Value, int64_t)>
Argument running(Call& c) {
  const auto [x, axis] = lines_of(c, accumulated_self(c));
  return c.b.reshape(kScan(c.b, x, axis), c.self().shape());
}

template <bool kLargest>
Argument running_extreme(Call& c) {
  const auto [x, axis] = lines_of(c, c.self());
  Values results = compose::cumulative_extreme(c.b, x, axis, kLargest);
  for (Value& result : results) result = c.b.reshape(result, c.self().shape());
  return results;
}

/// fn(x[i + 1], x[i])
Value of_neighbours(Builder& b, BinaryFn fn, Value x, int64_t axis) {
  return b.binary(fn, b.python_slice(x, axis, 1, std::nullopt, 1), b.python_slice(x, axis, std::nullopt, -1, 1));
}

Argument diff(Call& c) {
  const int64_t axis = wrap_axis(c.integer("dim"), c.self().rank());
  const int64_t order = c.integer("n");
  check(0 <= order && order <= 1024, "cannot take {} differences", order);
  Argument::List operands{c["prepend"], c["self"], c["append"]};
  if (order == 0) return c.self();
  std::erase_if(operands, [](const Argument& operand) { return operand.is_none(); });
  Values parts;
  for (const Argument& operand : operands) parts.push_back(operand.to_value(c.b, result_type(operands)));
  Value x = c.b.concat(parts, axis);
  for (int64_t i = 0; i < order; ++i)
    x = of_neighbours(c.b, x.dtype() == DType::boolean ? BinaryFn::bit_xor : BinaryFn::sub, x, axis);
  return x;
}

/// The slope of the parabola through each element and its neighbours. At an end, it is that of the nearest line or
/// parabola. `spacing` is a scalar, or the vector of coordinates.
Value slope_along(Builder& b, Value y, int64_t axis, Value spacing, int64_t edge_order) {
  const Dim length = y.dim(axis);
  b.require(less(edge_order, length), "an axis is longer than edge_order");
  const auto lined_up = [&](Value vector) { return b.along_axis(vector, axis, y.rank()); };
  const Value at = b.iota(length);
  if (spacing.rank() == 0 && edge_order == 1) {
    const Value low = b.max(b.sub(at, 1), 0);
    const Value high = b.min(b.add(at, 1), length - 1);
    const Value run = b.mul(b.cast(b.sub(high, low), y.dtype()), spacing);
    return b.div(b.sub(b.gather(y, high, axis), b.gather(y, low, axis)), lined_up(run));
  }
  const Value steps =
      spacing.rank() == 0 ? b.expand(spacing, {length - 1}) : of_neighbours(b, BinaryFn::sub, spacing, 0);
  const Value slopes = b.div(of_neighbours(b, BinaryFn::sub, y, axis), lined_up(steps));

  const Value left = b.min(b.max(b.sub(at, 1), 0), length - 1 - edge_order);
  const Value right = edge_order == 1 ? b.min(at, length - 2) : b.add(left, 1);
  const Value before = b.gather(steps, left, 0);
  const Value after = b.gather(steps, right, 0);
  const Value reach = b.select(b.equal(at, 0), b.neg(before),
                               b.select(b.equal(at, length - 1), b.add(before, b.mul(after, 2)), before));
  const Value first = b.gather(slopes, left, axis);
  return b.add(first, b.mul(b.sub(b.gather(slopes, right, axis), first), lined_up(b.div(reach, b.add(before, after)))));
}

Argument gradient(Call& c) {
  const Ints axes = c.has("dim") ? c.integers("dim") : axis_range(0, c.self().rank());
  const int64_t edge_order = c.integer("edge_order");
  check(edge_order == 1 || edge_order == 2, "edge_order is 1 or 2, not {}", edge_order);
  const Argument spacing = c.has("spacing") ? c["spacing"] : Argument::of(1.0);
  check(!spacing.is_list() || spacing.list().size() == axes.size(), "spacing and dim differ in length");
  Values slopes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Argument& own = spacing.is_list() ? spacing.list()[i] : spacing;
    const DType dtype = inexact(result_type({c["self"], own}));
    const int64_t axis = wrap_axis(axes[i], c.self().rank());
    slopes.push_back(slope_along(c.b, c.operand("self", dtype), axis, own.to_value(c.b, dtype), edge_order));
  }
  return slopes;
}

template <bool kCumulative>
Argument trapezoid(Call& c) {
  Builder& b = c.b;
  auto [y, widths] = promoted(c, true);
  const int64_t axis = wrap_axis(c.integer("dim"), y.rank());
  if (c.has("x")) {
    const Value x = widths.rank() == 1 ? b.along_axis(widths, axis, y.rank()) : widths;
    widths = of_neighbours(b, BinaryFn::sub, b.reshape(x, x.shape().padded_to(y.rank())), axis);
  }
  const Value areas = b.mul(of_neighbours(b, BinaryFn::add, y, axis), b.mul(widths, 0.5));
  return kCumulative ? cumulative_sum(b, areas, axis) : b.squeeze(b.reduce(ReduceFn::sum, areas, {axis}), {axis});
}

constexpr AtenOp kOps[] = {
    {"cumsum(self, dim, dtype=None)", running<cumulative_sum>},
    {"cumprod(self, dim, dtype=None)", running<compose::cumulative_product>},
    {"logcumsumexp|_logcumsumexp(self, dim)", running<compose::cumulative_log_sum_exp>},
    {"cummax(self, dim)", running_extreme<true>},
    {"cummin(self, dim)", running_extreme<false>},
    {"diff(self, n=1, dim=-1, prepend=None, append=None)", diff},
    {"gradient(self, spacing=None, dim=None, edge_order=1)", gradient},
    {"trapezoid|trapz(y, x:tensor, dim=-1)", trapezoid<false>},
    {"trapezoid|trapz(y, dx=1, dim=-1)", trapezoid<false>},
    {"cumulative_trapezoid(y, x:tensor, dim=-1)", trapezoid<true>},
    {"cumulative_trapezoid(y, dx=1, dim=-1)", trapezoid<true>},
};

}  // namespace

Family scan_ops() { return {"Scans and differences", kOps}; }

}  // namespace transom::torch
