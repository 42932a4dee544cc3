#include "formats/coreml/program/write/lower_ops.h"

#include <algorithm>

#include "export/empty_tensors.h"
#include "formats/coreml/common/forms.h"
#include "formats/coreml/description.h"
#include "formats/coreml/program/write/native_ops.h"

namespace transom::coreml {
namespace {

/// `x` of rank 5 with two neighbouring axes as one.
Value merge_axes(Builder& b, Value x, int64_t first) {
  return b.reshape(x, x.shape().spliced(first, 2, {x.dim(first) * x.dim(first + 1)}));
}

Value layer_norm_at_rank_4(Builder& b, const LayerNorm& op, Values in) {
  const Shape shape = in[0].shape();
  if (op.axis >= 2) {
    in[0] = merge_axes(b, in[0], 0);
    return b.reshape(b.build(LayerNorm{op.axis - 1, op.epsilon}, in), shape);
  }
  in[0] = merge_axes(b, in[0], op.axis);
  for (size_t i = 1; i < in.size(); ++i) in[i] = merge_axes(b, in[i], 0);
  return b.reshape(b.build(op, in), shape);
}

Value instance_norm_at_rank_4(Builder& b, const InstanceNorm& op, const Values& in) {
  return b.reshape(b.build(op, {merge_axes(b, in[0], 2), in[1], in[2]}), in[0].shape());
}

/// The sum is in float32, which the count cannot make overflow.
Value mean_as_sum(Builder& b, const Reduce& op, Value x) {
  Dim count = 1;
  for (const int64_t axis : op.axes) count = count * x.dim(axis);
  return b.cast(b.div(b.reduce(ReduceFn::sum, b.cast(x, DType::f32), op.axes), count), x.dtype());
}

/// Sources disagree on whether a point near the edge mixes pixels with zeros, or is zero altogether. A frame of zeros
/// that is repeated outwards leaves no choice.
Value sample_with_frame(Builder& b, GridSample op, Value image, Value grid) {
  const Shape one_pixel{0, 0, 1, 1};
  const Value framed = b.pad(image, PadMode::constant, one_pixel, one_pixel);
  const int64_t inset = op.align_corners ? 1 : 0;
  const Value span = b.cast(b.sizes({image.dim(3) - inset, image.dim(2) - inset}), DType::f32);
  const Value shrinkage = b.cast(b.div(span, b.add(span, 2)), grid.dtype());
  op.outside = Outside::border;
  return b.build(op, {framed, b.mul(grid, shrinkage)});
}

/// Absent if the result of Apple's op, which is padded to a fixed length, would be too long.
Value suppress_natively(Builder& b, const NonMaxSuppression& op, Value corners, Value eligible) {
  constexpr int64_t kLongestResult = 1 << 20;
  const Shape& shape = eligible.shape();
  const Dim& count = shape[1];
  const int64_t most_kept = std::min(op.most_kept, count.range().highest);
  // Areas overflow in float16, and the op refuses other limits.
  if (most_kept < 1 || most_kept > kLongestResult || !(op.most_overlap >= 0 && op.most_overlap <= 1)) return {};
  const Value lesser = b.slice(b.cast(corners, DType::f32), 2, 0, 2);
  const Value greater = b.slice(b.cast(corners, DType::f32), 2, 2, 2);
  const Value boxes = b.concat({b.mul(b.add(lesser, greater), 0.5), b.sub(greater, lesser)}, 2);

  // Ranks serve as scores, so that the device has no ties to break. Boxes that are not eligible come last.
  const Value ranks = b.cast(b.sub(count, b.iota(count)), DType::f32);
  const Value scores = b.mul(b.cast(b.expand(eligible, shape), DType::f32), ranks);
  const Value chosen = b.build(SelectBoxes{op.most_overlap, most_kept}, {boxes, b.unsqueeze(scores, 2)});

  // The filler's -1 marks one more column, which is dropped.
  const Value columns = b.cast(b.add(chosen, 1), DType::i64);
  const Value marks = b.build(ScatterAlong{1, ScatterMode::add}, {b.full(DType::i32, {shape[0], count + 1}, 0), columns,
                                                                  b.full(DType::i32, columns.shape(), 1)});
  return b.logical_and(b.less(0, b.slice(marks, 1, 1, count)), eligible);
}

Value lowered(Builder& b, const Node& node) {
  const Op& op = node.op;
  const Values& in = node.inputs;
  if (const auto* norm = op.as<LayerNorm>(); norm != nullptr && in[0].rank() == kMostRank)
    return layer_norm_at_rank_4(b, *norm, in);
  if (const auto* norm = op.as<InstanceNorm>(); norm != nullptr && in[0].rank() == kMostRank)
    return instance_norm_at_rank_4(b, *norm, in);
  if (averages_flexible_axes(node)) return mean_as_sum(b, *op.as<Reduce>(), in[0]);
  if (const auto* sample = op.as<GridSample>();
      sample != nullptr && sample->outside == Outside::zeros && sample->filter == Filter::linear && in[0].rank() == 4)
    return sample_with_frame(b, *sample, in[0], in[1]);
  if (const auto* suppression = op.as<NonMaxSuppression>()) return suppress_natively(b, *suppression, in[0], in[1]);
  return {};
}

}  // namespace

std::optional<Values> lower_op(Builder& b, const Node& node) {
  if (!node.regions.empty()) return without_empty_tensors(b, node);
  const Value result = lowered(b, node);
  return result ? std::optional(Values{result}) : std::nullopt;
}

bool averages_flexible_axes(const Node& node) {
  const auto* reduce = node.op.as<Reduce>();
  return reduce != nullptr && reduce->fn == ReduceFn::mean &&
         std::ranges::any_of(reduce->axes, [&](int64_t axis) { return !node.inputs[0].dim(axis).is_constant(); });
}

}  // namespace transom::coreml
