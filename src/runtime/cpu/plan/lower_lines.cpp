#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/ops/training.h"
#include "runtime/cpu/kernels/fourier.h"
#include "runtime/cpu/kernels/reductions.h"
#include "runtime/cpu/plan/lowering.h"

// The ops that work on whole lines along some axes.
namespace transom {
namespace {

/// An operand as dense [outer, length, inner], where the middle stands for some of its axes.
struct Folded {
  Folded(const Lowering& l, const View& operand, const Ints& axes)
      : arrays(l.arrays), order(operand.order()), kept(operand.shape) {
    for (const int64_t axis : axes) kept[axis] = 1;
    const auto is_along = [&](int64_t axis) { return kept[axis] != operand.shape[axis]; };
    const auto is_across = [&](int64_t axis) { return kept[axis] > 1; };
    const auto first = std::ranges::find_if(order, is_along);
    if (std::any_of(std::find_if(first, order.end(), is_across), order.end(), is_along)) {
      // They are not neighbours, so the operand is copied. Whichever kind of axis is innermost stays so.
      const bool ends_along =
          is_along(*std::find_if(order.rbegin(), order.rend(), [&](int64_t axis) { return operand.shape[axis] > 1; }));
      std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return is_along(axis) != ends_along; });
    }
    x = arrays.arranged(arrays.floats(operand), order);
    for (const int64_t axis : order)
      (is_along(axis) ? split.length : split.length > 1 ? split.inner : split.outer) *= x.shape[axis];
  }

  /// With one element for each line.
  View new_totals() const { return arrays.allocate(DType::f32, kept, order); }

  Arrays& arrays;
  Ints order;
  Ints kept;
  View x;
  AxisSplit split{{1}, 0};
};

Lowered lower(const Lowering& l, const Reduce& op) {
  if (!l.is_on_floats() || op.fn == ReduceFn::prod) return {};
  // The sum of two floats is the same in any precision, and as an addition it can be fused.
  if (op.fn == ReduceFn::sum && op.axes.size() == 1 && l.in(0).shape[op.axes[0]] == 2)
    return {l.rounded(l.arrays.add(l.in(0).sliced(op.axes[0], 0, 1), l.in(0).sliced(op.axes[0], 1, 1)))};
  const Folded lines(l, l.in(0), op.axes);
  const View result = lines.new_totals();
  l.arrays.run("reduction", fast::reduction(op.fn, lines.x, lines.split, result), {lines.x}, {result});
  return {l.rounded(result)};
}

/// The mean, and either the variance or, with an epsilon, the scale that makes it one.
Lowered moments(const Folded& lines, std::optional<double> epsilon) {
  Lowered results{lines.new_totals(), lines.new_totals()};
  lines.arrays.run("moments", fast::moments(lines.x, lines.split, epsilon, results[0], results[1]), {lines.x}, results);
  return results;
}

Lowered lower(const Lowering& l, const BatchMoments& /*op*/) {
  Lowered results = moments(Folded(l, l.in(0), axes_beside_channels(l.in(0).rank())), std::nullopt);
  for (View& result : results) result = result.axes(1, 2);
  return results;
}

View normalize_whole_lines(const Lowering& l, const Folded& lines, double epsilon) {
  Arrays& a = l.arrays;
  std::vector<View> reads{lines.x};
  for (size_t i = 1; i < l.operands.size(); ++i)
    reads.push_back(a.arranged(a.floats(l.in(i)).broadcast_to({lines.split.length}), {0}));
  View result = a.allocate(DType::f32, lines.x.shape, lines.order);
  a.run("layer norm", fast::layer_norm(lines.x, lines.split, epsilon, {reads.begin() + 1, reads.end()}, result), reads,
        {result});
  return result;
}

Lowered lower(const Lowering& l, const LayerNorm& op) {
  if (!l.is_on_floats()) return {};
  const Folded lines(l, l.in(0), axis_range(op.axis, l.in(0).rank()));
  // Longer lines are few, so the threads share each of them.
  constexpr int64_t kLongestWholeLine = 8192;
  if (op.axis == l.in(0).rank() - 1 && lines.split.inner == 1 && lines.split.length > 1 &&
      lines.split.length <= kLongestWholeLine)
    return {l.rounded(normalize_whole_lines(l, lines, op.epsilon))};
  const Lowered found = moments(lines, op.epsilon);
  Arrays& a = l.arrays;
  const View standard = a.mul(a.sub(lines.x, found[0]), found[1]);
  return {l.rounded(l.operands.size() == 3 ? a.add(a.mul(standard, l.in(1)), l.in(2)) : standard)};
}

Lowered lower(const Lowering& l, const Softmax& op) {
  if (!l.is_on_floats()) return {};
  const Ints order = fast::with_innermost(l.in(0).order(), op.axis);
  const View x = l.arrays.arranged(l.arrays.floats(l.in(0)), order);
  const View result = l.arrays.allocate(DType::f32, x.shape, order);
  l.arrays.run(kSoftmax, fast::softmax(x, {x.transposed(order).shape, x.rank() - 1}, result), {x}, {result});
  return {l.rounded(result)};
}

Lowered lower(const Lowering& l, const Fft& op) {
  const int64_t length = l.sizes.evaluate(op.length);
  const DType dtype = l.node.types[0].dtype;
  if (real_dtype(dtype) != DType::f32 || !fast::suits_lanes(length, l.in(0).size() / l.in(0).shape[op.axis])) return {};
  fast::Transform transform{{}, {}, op.axis, length, op.inverse, std::pow(static_cast<double>(length), op.exponent())};
  for (const View& plane : l.operands[0]) transform.x.push_back(l.arrays.floats(plane));
  transform.result.resize(is_complex(dtype) ? 2 : 1);
  for (View& plane : transform.result) plane = l.arrays.allocate(DType::f32, l.shape(), l.in(0).order());
  l.arrays.run("Fourier transform", fast::fourier_transform(transform), transform.x, transform.result);
  return transform.result;
}

}  // namespace

Lowered lower_lines(const Lowering& l) {
  return lower_as<Reduce, BatchMoments, LayerNorm, Softmax, Fft>(l, [&](const auto& op) { return lower(l, op); });
}

}  // namespace transom
