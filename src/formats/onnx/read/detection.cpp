// The layers of object detectors.

#include "compose/detection.h"

#include "compose/indexing.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

Value as_corners(Builder& b, Value boxes, bool centred) {
  const Value first = b.slice(boxes, 2, 0, 2);
  const Value second = b.slice(boxes, 2, 2, 2);
  if (!centred) return b.concat({b.min(first, second), b.max(first, second)}, 2);
  return b.concat({b.sub(first, b.mul(second, 0.5)), b.add(first, b.mul(second, 0.5))}, 2);
}

Results non_max_suppression(OnnxNode& n) {
  Builder& b = n.b;
  check(n.input(0).rank() == 3 && n.input(1).rank() == 3, "boxes and scores have three axes");
  const Shape shape = n.input(1).shape();
  const Dim rows = shape[0] * shape[1];
  const Value boxes = b.unsqueeze(as_corners(b, n.input(0), n.flag("center_point_box")), 1);
  const auto scalar = [&](size_t index, DType dtype) {
    return n.optional_input(index) ? b.reshape(n.input(index), {}) : b.scalar(dtype, 0);
  };
  compose::Suppression task{.boxes = b.reshape(b.expand(boxes, shape.followed_by({4})), {rows, shape[2], 4}),
                            .scores = b.reshape(n.input(1), {rows, shape[2]}),
                            .most_overlap = scalar(3, boxes.dtype()),
                            .most_kept = scalar(2, DType::i64)};
  // A computed limit is often the largest int64, which not every target can hold.
  if (constant_of(task.most_kept) == nullptr) task.most_kept = b.min(task.most_kept, shape[2]);
  if (n.optional_input(4)) task.eligible = b.greater(task.scores, scalar(4, boxes.dtype()));
  const auto [order, kept] = compose::suppress_overlaps(b, task);
  const Value places = b.nonzero(kept);
  const Value row = b.pick(places, 1, 0);
  return b.stack({b.floor_div(row, shape[1]), b.mod(row, shape[1]), compose::gather_nd(b, order, places)}, 1);
}

Results roi_align(OnnxNode& n) {
  const compose::Regions regions{n.b.cast(n.input(2), DType::i64), n.input(1), n.real("spatial_scale", 1),
                                 n.integer("output_height", 1), n.integer("output_width", 1)};
  constexpr std::string_view kMode = "coordinate_transformation_mode";
  const bool half_pixel =
      (n.opset() >= 16 || n.has(kMode)) && n.choice(kMode, {"half_pixel", "output_half_pixel"}) == 0;
  return compose::roi_align(n.b, n.input(0), regions,
                            {n.integer("sampling_ratio", 0), half_pixel, n.choice("mode", {"avg", "max"}) == 1});
}

Results max_roi_pool(OnnxNode& n) {
  const Ints cells = n.integers("pooled_shape");
  const Value rois = n.input(1);
  check(cells.size() == 2 && rois.rank() == 2, "needs two sizes and a matrix of regions");
  return compose::roi_max_pool(n.b, n.input(0),
                               {n.b.cast(n.b.pick(rois, 1, 0), DType::i64), n.b.slice(rois, 1, 1, 4),
                                n.real("spatial_scale", 1), cells[0], cells[1]});
}

constexpr OnnxOp kOps[] = {
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align},
    {"MaxRoiPool", max_roi_pool},
};

}  // namespace

Family detection_ops() { return kOps; }

}  // namespace transom::onnx
