#include "formats/coreai/write/lower_ops.h"

#include <algorithm>
#include <cmath>

#include "export/empty_tensors.h"
#include "ir/ops/cells.h"
#include "tensor/cast.h"
#include "tensor/half.h"

namespace transom::coreai {
namespace {

/// A flexible length always takes its most steps, so it gets less.
constexpr int64_t kMostFixedSteps = 512;
constexpr int64_t kMostFlexibleSteps = 256;

/// The same op on an image that is one pixel high.
template <class Windowed>
Value in_two_dimensions(Builder& b, Windowed op, Values in) {
  for (Ints* list : {&op.strides, &op.dilations}) list->insert(list->begin(), 1);
  for (Ints* list : {&op.pad_before, &op.pad_after}) list->insert(list->begin(), 0);
  if constexpr (std::is_same_v<Windowed, Pool>) op.kernel.insert(op.kernel.begin(), 1);
  for (Value& operand : in) {
    if (operand.rank() == 3) operand = b.unsqueeze(operand, 2);
  }
  return b.squeeze(b.build(op, in), {2});
}

/// Divided by the share of each window that is not padding.
Value average_inside(Builder& b, Pool pool, Value x) {
  pool.fn = PoolFn::average;
  const Value average = b.build(pool, {x});
  const Ints none(pool.kernel.size(), 0);
  if (pool.pad_before == none && pool.pad_after == none) return average;
  const Shape plane = x.shape().spliced(0, 2, {1, 1});
  const Value ones = plane.is_constant() ? b.filled_constant(x.dtype(), plane, 1) : b.full(x.dtype(), plane, 1);
  return b.div(average, b.build(pool, {ones}));
}

Value gather_at_front(Builder& b, const Gather& op, Value x, Value indices, const Shape& result) {
  const Value rows = b.gather(b.move_axis(x, op.axis, 0), b.flatten(indices), 0);
  return b.reshape(b.move_axis(rows, 0, op.axis), result);
}

Value outer_product(Builder& b, const MatMul& op, const Values& in) {
  const auto plain = [&](Value x, bool transposed) {
    return transposed ? b.swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  return b.mul(plain(in[0], op.transpose_a), plain(in[1], op.transpose_b));
}

/// For float16 and a constant divisor.
Value times_reciprocal(Builder& b, Value x, Value divisor) {
  const auto has_normal_reciprocal = [](double number) {
    return std::abs(number) >= Half::kSmallestNormal && std::abs(number) <= 1 / Half::kSmallestNormal;
  };
  const Value wide = b.cast(divisor, DType::f32);
  if (std::ranges::all_of(to_doubles(*constant_of(divisor)), has_normal_reciprocal))
    return b.mul(x, b.cast(b.div(1, wide), x.dtype()));
  return b.cast(b.div(b.cast(x, DType::f32), wide), x.dtype());
}

/// A loop does not run on a device, so the steps are written out. Past a flexible length, the states stay as they are.
std::optional<Values> unrolled(Builder& b, const Recurrent& op, const Values& in) {
  const Dim steps = in[0].dim(0);
  const int64_t most = steps.range().highest;
  if (most == 0 || most > (steps.is_constant() ? kMostFixedSteps : kMostFlexibleSteps)) return std::nullopt;
  const Value length = steps.is_constant() ? Value() : b.sizes({steps});
  Values results = unroll_cell(b, {op.cell, in[1], in[2], in[3], in[4]}, b.pad_axis(in[0], 0, 0, most - steps),
                               {in.begin() + 5, in.end()}, length);
  results[0] = b.slice(results[0], 0, 0, steps);
  return results;
}

Value lowered(Builder& b, const Node& node) {
  const Op& op = node.op;
  const Values& in = node.inputs;
  if (const auto* pool = op.as<Pool>()) {
    if (pool->fn == PoolFn::average_inside) return average_inside(b, *pool, in[0]);
    if (in[0].rank() == 3) return in_two_dimensions(b, *pool, in);
  }
  if (const auto* conv = op.as<Conv>(); conv != nullptr && in[0].rank() == 3) return in_two_dimensions(b, *conv, in);
  if (const auto* conv = op.as<ConvTranspose>(); conv != nullptr && in[0].rank() == 3)
    return in_two_dimensions(b, *conv, in);
  if (const auto* gather = op.as<Gather>(); gather != nullptr && (gather->axis > 0 || in[1].rank() > 1))
    return gather_at_front(b, *gather, in[0], in[1], node.types[0].shape);
  if (const auto* product = op.as<MatMul>(); product != nullptr && in[0].dim(product->transpose_a ? -2 : -1) == 1)
    return outer_product(b, *product, in);
  if (op == Binary{BinaryFn::div} && in[0].dtype() == DType::f16 && constant_of(in[1]) != nullptr)
    return times_reciprocal(b, in[0], in[1]);
  return {};
}

}  // namespace

std::optional<Values> lower_op(Builder& b, const Node& node) {
  if (!node.regions.empty()) return without_empty_tensors(b, node);
  if (const auto* recurrent = node.op.as<Recurrent>()) return unrolled(b, *recurrent, node.inputs);
  const Value result = lowered(b, node);
  return result ? std::optional(Values{result}) : std::nullopt;
}

}  // namespace transom::coreai
