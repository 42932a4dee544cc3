// Reductions and running totals.

#include <algorithm>
#include <limits>

#include "compose/scan.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Reduction = Value(Builder&, Value, const Ints&);

Dim count_along(Value x, const Ints& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  return count;
}

Value sum(Builder& b, Value x, const Ints& axes) { return b.reduce(ReduceFn::sum, x, axes); }

Value product(Builder& b, Value x, const Ints& axes) { return b.reduce(ReduceFn::prod, x, axes); }

Value mean(Builder& b, Value x, const Ints& axes) {
  if (!is_integer(x.dtype())) return b.reduce(ReduceFn::mean, x, axes);
  return b.trunc_div(sum(b, b.cast(x, DType::i64), axes), b.scalar(DType::i64, count_along(x, axes)));
}

/// Sizes that come from inputs are at least 1, or the model is read again for them.
bool is_emptied_by_data(const Builder& b, const Dim& size) {
  const auto can_be_zero = [](const Dim& symbol) { return symbol.range().lowest <= 0; };
  return std::ranges::any_of(size.symbols(), can_be_zero) && !b.proves(less(0, size));
}

/// Of no elements, it is the value that any element would replace.
template <ReduceFn kFn>
Value extreme(Builder& b, Value x, const Ints& axes) {
  constexpr double kNeutral = kFn == ReduceFn::max ? -kInfinity : kInfinity;
  if (count_along(x, axes) != 0) {
    const Shape none = Shape::filled(x.rank(), 0);
    Shape spare = none;
    for (const int64_t axis : axes) spare[axis] = is_float(x.dtype()) && is_emptied_by_data(b, x.dim(axis)) ? 1 : 0;
    return b.reduce(kFn, b.pad(x, PadMode::constant, none, spare, kNeutral), axes);
  }
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  if (is_float(x.dtype())) return b.full(x.dtype(), shape, kNeutral);
  const IntegerLimits limits = integer_limits(x.dtype());
  return b.full(x.dtype(), shape, kFn == ReduceFn::max ? limits.lowest : limits.highest);
}

Value as_real(Builder& b, Value x) { return is_integer(x.dtype()) ? b.cast(x, DType::f64) : precise(b, x); }

Value sum_of_magnitudes(Builder& b, Value x, const Ints& axes) { return sum(b, b.abs(x), axes); }

Value sum_of_squares(Builder& b, Value x, const Ints& axes) { return sum(b, b.mul(x, x), axes); }

Value length(Builder& b, Value x, const Ints& axes) { return b.sqrt(sum_of_squares(b, as_real(b, x), axes)); }

Value log_sum(Builder& b, Value x, const Ints& axes) { return b.log(sum(b, as_real(b, x), axes)); }

Value log_sum_exp(Builder& b, Value x, const Ints& axes) {
  x = as_real(b, x);
  const Value peak = extreme<ReduceFn::max>(b, x, axes);
  const Value shift = b.select(b.less(b.abs(peak), kInfinity), peak, 0);
  return b.add(b.log(sum(b, b.exp(b.sub(x, shift)), axes)), shift);
}

Value kept_or_dropped(OnnxNode& n, Value reduced, const Ints& axes) {
  return n.flag("keepdims", true) ? reduced : n.b.squeeze(reduced, axes);
}

template <Reduction* kReduction>
Results reduce(OnnxNode& n) {
  const Value x = n.input(0);
  Ints axes = wrap_axes(n.moved_integers("axes", 1).value_or(Ints()), x.rank());
  if (!n.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  return kept_or_dropped(n, n.b.cast(kReduction(n.b, x, axes), x.dtype()), axes);
}

template <Reduction* kReduction>
Results global_pool(OnnxNode& n) {
  return kReduction(n.b, n.input(0), axis_range(2, n.input(0).rank()));
}

Results global_lp_pool(OnnxNode& n) {
  const Value x = precise(n.b, n.input(0));
  const auto p = static_cast<double>(n.integer("p", 2));
  return n.b.cast(n.b.pow(sum(n.b, n.b.pow(n.b.abs(x), p), axis_range(2, x.rank())), 1 / p), n.input(0).dtype());
}

Results arg_extreme(OnnxNode& n) {
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const ArgExtreme op{axis, n.type() == "ArgMax"};
  const Value place =
      n.flag("select_last_index") ? n.b.sub(x.dim(axis) - 1, n.b.build(op, {n.b.flip(x, {axis})})) : n.b.build(op, {x});
  return kept_or_dropped(n, place, {axis});
}

/// `neutral` is the total of nothing, with which an exclusive total starts.
Value running_total(OnnxNode& n, double neutral, FunctionRef<Value(Value, int64_t)> accumulate) {
  Builder& b = n.b;
  Value x = n.input(0);
  const int64_t axis = wrap_axis(n.input_integer(1), x.rank());
  const bool reverse = n.flag("reverse");
  if (reverse) x = b.flip(x, {axis});
  const Shape none = Shape::filled(x.rank(), 0);
  if (n.flag("exclusive")) x = b.pad(x, PadMode::constant, none.with(axis, 1), none.with(axis, -1), neutral);
  x = accumulate(x, axis);
  return reverse ? b.flip(x, {axis}) : x;
}

Results cumulative_sum(OnnxNode& n) {
  return running_total(n, 0, [&](Value x, int64_t axis) { return n.b.build(CumSum{axis}, {x}); });
}

Results cumulative_product(OnnxNode& n) {
  return running_total(n, 1, [&](Value x, int64_t axis) { return compose::cumulative_product(n.b, x, axis); });
}

Results cumulative_log_sum_exp(OnnxNode& n) {
  const Value x = n.input(0);
  return n.b.cast(compose::cumulative_log_sum_exp(n.b, precise(n.b, x), n.axis(0, x.rank())), x.dtype());
}

constexpr OnnxOp kOps[] = {
    {"ReduceSum", reduce<sum>},
    {"ReduceMean", reduce<mean>},
    {"ReduceProd", reduce<product>},
    {"ReduceMax", reduce<extreme<ReduceFn::max>>},
    {"ReduceMin", reduce<extreme<ReduceFn::min>>},
    {"ReduceL1", reduce<sum_of_magnitudes>},
    {"ReduceL2", reduce<length>},
    {"ReduceSumSquare", reduce<sum_of_squares>},
    {"ReduceLogSum", reduce<log_sum>},
    {"ReduceLogSumExp", reduce<log_sum_exp>},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<extreme<ReduceFn::max>>},
    {"GlobalLpPool", global_lp_pool},
    {"ArgMax|ArgMin", arg_extreme},
    {"CumSum", cumulative_sum},
    {"CumProd", cumulative_product},
    {"LogCumSumExp", cumulative_log_sum_exp},
};

}  // namespace

Family reduction_ops() { return kOps; }

}  // namespace transom::onnx
