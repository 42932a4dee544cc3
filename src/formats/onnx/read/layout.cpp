// Ops that rearrange, cut, join or pad.

#include <algorithm>
#include <cmath>

#include "compose/channels.h"
#include "compose/linalg.h"
#include "formats/onnx/read/table.h"

namespace transom::onnx {
namespace {

/// Exporters write "to the end" as the extreme of int64 or of int32.
constexpr int64_t kToTheEnd = std::numeric_limits<int32_t>::max();

/// The sizes of a reshape whose target depends on data, so that any of them may be 0 or -1 at run time.
Shape computed_target(Builder& b, Value x, Value target, bool copies_zeros) {
  if (copies_zeros) {
    const int64_t count = target.dim(0).value();
    const Shape copied = x.shape().followed_by(Shape::filled(count, 0)).first(count);
    target = b.select(b.equal(target, 0), b.sizes(copied), target);
  }
  const Value inferred = b.less(target, 0);
  const Value others = b.reduce(ReduceFn::prod, b.select(inferred, 1, target), {0});
  return b.to_sizes(b.select(inferred, b.floor_div(x.shape().product(), b.max(others, 1)), target), kAnySize);
}

Results reshape(OnnxNode& n) {
  const Value x = n.input(0);
  const Value target = n.input(1);
  const bool copies_zeros = !n.flag("allowzero");
  // In a concatenation, the parts that depend on data are counts.
  const bool is_opaque = !sizes_of(target) && target.produced_by<Concat>() == nullptr;
  if (is_opaque && target.rank() == 1 && target.dim(0).constant() > 1)
    return n.b.reshape(x, computed_target(n.b, x, target, copies_zeros));

  Shape shape = n.input_sizes(1, kAnySize);
  for (int axis = 0; copies_zeros && axis < shape.rank(); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.dim(wrap_axis(axis, x.rank()));
    // Where a zero would copy a size, the elements only add up if another size is zero too.
    const bool is_copy = axis < x.rank() && shape[axis] == x.dim(axis);
    if (!is_copy && axis < x.rank()) n.b.require(not_equal(shape[axis], 0), "a computed size is not zero");
  }
  return n.b.reshape_inferring(x, shape);
}

Results flatten(OnnxNode& n) {
  const Shape& shape = n.input(0).shape();
  const int64_t given = n.integer("axis", 1);
  const int64_t axis = given == shape.rank() ? given : wrap_axis(given, shape.rank());
  return n.b.reshape(n.input(0), {shape.first(axis).product(), shape.from(axis).product()});
}

Results squeeze(OnnxNode& n) {
  const Value x = n.input(0);
  Ints axes = wrap_axes(n.moved_integers("axes", 1).value_or(Ints()), x.rank());
  const bool all = axes.empty();
  for (const int64_t axis : axes) n.b.require(equal(x.dim(axis), 1), "a squeezed axis has size 1");
  for (int64_t axis = 0; all && axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) {
      axes.push_back(axis);
    } else {
      n.b.require(not_equal(x.dim(axis), 1), "the rank is the same at all sizes");
    }
  }
  return n.b.squeeze(x, axes);
}

Results unsqueeze(OnnxNode& n) {
  return n.b.insert_axes(n.input(0), n.has("axes") ? n.integers("axes") : n.input_integers(1));
}

Results transpose(OnnxNode& n) {
  const Value x = n.input(0);
  Ints perm = axis_range(0, x.rank());
  std::ranges::reverse(perm);
  perm = n.integers("perm", perm);
  for (int64_t& axis : perm) axis = wrap_axis(axis, x.rank());
  return n.b.transpose(x, perm);
}

Results expand(OnnxNode& n) {
  const Shape given = n.input_sizes(1, kAnySize).padded_to(n.input(0).rank());
  Shape shape = n.input(0).shape().padded_to(given.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1 && shape[axis].is_constant() && !given[axis].is_constant()) {
      n.b.require(either(equal(given[axis], shape[axis]), equal(given[axis], 1)), "the sizes broadcast");
    } else {
      shape[axis] = n.b.broadcast({shape[axis]}, {given[axis]})[0];
    }
  }
  return n.b.expand(n.input(0), shape);
}

std::optional<Dim> slice_stop(const Dim& stop, int64_t step) {
  const bool open = step > 0 ? stop.range().lowest >= kToTheEnd : stop.range().highest <= -kToTheEnd;
  return open ? std::nullopt : std::optional(stop);
}

/// Going backward from before the axis, ONNX starts at the first element, where Python takes none.
Dim slice_start(const Dim& start, const Dim& size, int64_t step) {
  if (step > 0 || start.range().lowest >= -1) return start;
  return start.range().highest <= -kToTheEnd ? 0 : max(start, -size);
}

Results slice(OnnxNode& n) {
  Value x = n.input(0);
  const Shape starts = n.has("starts") ? Shape::of(n.integers("starts")) : n.input_sizes(1);
  const Shape ends = n.has("ends") ? Shape::of(n.integers("ends")) : n.input_sizes(2);
  const Ints axes = n.moved_integers("axes", 3).value_or(axis_range(0, starts.rank()));
  const Ints steps = n.optional_input(4) ? n.input_integers(4) : Ints(starts.size(), 1);
  check(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
        "the bounds differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = wrap_axis(axes[i], x.rank());
    x = n.b.python_slice(x, axis, slice_start(starts[i], x.dim(axis), steps[i]), slice_stop(ends[i], steps[i]),
                         steps[i]);
  }
  return x;
}

Results split(OnnxNode& n) {
  const Value x = n.input(0);
  const int64_t axis = n.axis(0, x.rank());
  const auto count = static_cast<int64_t>(n.output_count());
  check(count > 0 && n.integer("num_outputs", count) == count, "num_outputs is not the number of outputs");
  Shape sizes = n.has("split") ? Shape::of(n.integers("split")) : Shape();
  if (n.optional_input(1)) sizes = n.input_sizes(1, kAnySize);
  if (sizes.empty()) {
    const Dim part = ceil_div(x.dim(axis), count);
    sizes = Shape::filled(count, part).with(count - 1, x.dim(axis) - part * (count - 1));
  }
  return split_into(n.b, x, axis, sizes);
}

Results concat(OnnxNode& n) {
  Values parts = n.inputs();
  // PyTorch's exporter passes on empty vectors, which torch.cat takes beside any rank.
  const auto is_empty_vector = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_empty_vector)) std::erase_if(parts, is_empty_vector);
  check(!parts.empty(), "has no input");
  return n.b.concat(parts, wrap_axis(n.integer("axis"), parts[0].rank()));
}

/// Reflects or wraps an axis more than once.
Value pad_far(Builder& b, Value x, int64_t axis, PadMode mode, const Dim& before, const Dim& after) {
  const Dim& size = x.dim(axis);
  const Value at = b.sub(b.iota(before + size + after), before);
  if (mode == PadMode::circular) return b.gather(x, b.mod(at, size), axis);
  return b.gather(x, b.sub(size - 1, b.abs(b.sub(b.mod(at, max(2 * size - 2, 1)), size - 1))), axis);
}

Value pad_from_itself(Builder& b, Value x, PadMode mode, Shape before, Shape after) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto growth = [&](const Dim& amount) { return b.proves(less_equal(0, amount)) ? amount : max(amount, 0); };
    const Dim front = growth(before[axis]) - before[axis];
    x = b.slice(x, axis, front, x.dim(axis) - front - (growth(after[axis]) - after[axis]));
    before[axis] = growth(before[axis]);
    after[axis] = growth(after[axis]);
    const Dim room = x.dim(axis) - (mode == PadMode::reflect ? 1 : 0);
    if (mode == PadMode::replicate || !b.proves(less(room, max(before[axis], after[axis])))) continue;
    x = pad_far(b, x, axis, mode, before[axis], after[axis]);
    before[axis] = after[axis] = 0;
  }
  return b.pad(x, mode, before, after);
}

Results pad(OnnxNode& n) {
  Builder& b = n.b;
  const Value x = n.input(0);
  const Shape amounts = n.has("pads") ? Shape::of(n.integers("pads")) : n.input_sizes(1);
  const Ints axes = n.optional_input(3) ? n.input_integers(3) : axis_range(0, x.rank());
  check(amounts.size() == 2 * axes.size(), "needs two amounts for each of {} axes", axes.size());
  Shape before = Shape::filled(x.rank(), 0);
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    before[wrap_axis(axes[i], x.rank())] = amounts[i];
    after[wrap_axis(axes[i], x.rank())] = amounts[i + axes.size()];
  }
  const auto mode = static_cast<PadMode>(n.choice("mode", kPadModes));
  const bool has_filler = n.optional_input(2) && n.input(2).shape().product() != 0;
  const Value filler = has_filler ? b.reshape(n.input(2), {}) : b.scalar(x.dtype(), n.real("value", 0));
  if (mode != PadMode::constant) return pad_from_itself(b, x, mode, before, after);

  const std::optional<double> number = scalar_of(filler);
  if (number && (is_float(x.dtype()) || std::abs(*number) < 0x1p53)) return b.pad(x, mode, before, after, *number);
  const Value inside = b.pad(b.full(DType::boolean, x.shape(), 1), mode, before, after);
  return b.select(inside, b.pad(x, mode, before, after), filler);
}

Results center_crop_pad(OnnxNode& n) {
  const Value x = n.input(0);
  const Shape sizes = n.input_sizes(1, kAnySize);
  const Ints axes = n.integers("axes", axis_range(0, x.rank()));
  check(sizes.size() == axes.size(), "needs a size for each of {} axes", axes.size());
  Shape before = Shape::filled(x.rank(), 0);
  Shape after = before;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = wrap_axis(axes[i], x.rank());
    const Dim growth = sizes[i] - x.dim(axis);
    before[axis] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axis] = growth - before[axis];
  }
  return n.b.pad(x, PadMode::constant, before, after);
}

Results depth_to_space(OnnxNode& n) {
  const int64_t block = n.integer("blocksize");
  return compose::depth_to_space(n.b, n.input(0), block, block,
                                 static_cast<compose::BlockOrder>(n.choice("mode", {"DCR", "CRD"})));
}

Results space_to_depth(OnnxNode& n) {
  const int64_t block = n.integer("blocksize");
  return compose::space_to_depth(n.b, n.input(0), block, block,
                                 static_cast<compose::BlockOrder>(n.choice("mode", {"DCR", "CRD"})));
}

Results trilu(OnnxNode& n) {
  const Operand offset = n.optional_input(1) ? Operand(n.b.reshape(n.input(1), {})) : 0;
  return compose::triangle(n.b, n.input(0), n.flag("upper", true), offset);
}

constexpr OnnxOp kOps[] = {
    {"Identity", [](OnnxNode& n) -> Results { return Data{n.datum(0)}; }},
    {"Reshape", reshape},
    {"Flatten", flatten},
    {"Squeeze", squeeze},
    {"Unsqueeze", unsqueeze},
    {"Transpose", transpose},
    {"Expand", expand},
    {"Tile", [](OnnxNode& n) -> Results { return n.b.tile(n.input(0), n.input_sizes(1, kAnySize)); }},
    {"Slice", slice},
    {"Split", split},
    {"Concat", concat},
    {"Pad", pad},
    {"CenterCropPad", center_crop_pad},
    {"DepthToSpace", depth_to_space},
    {"SpaceToDepth", space_to_depth},
    {"Trilu", trilu},
};

}  // namespace

Values split_into(Builder& b, Value x, int64_t axis, const Shape& sizes) {
  Values parts;
  Dim begin = 0;
  for (const Dim& size : sizes) {
    parts.push_back(b.slice(x, axis, begin, size));
    begin = begin + size;
  }
  b.require(equal(begin, x.dim(axis)), "the parts add up to the axis");
  return parts;
}

Family layout_ops() { return kOps; }

}  // namespace transom::onnx
