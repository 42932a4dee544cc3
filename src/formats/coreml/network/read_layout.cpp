// Layers that make blobs, or rearrange their elements. The oldest take [sequence, batch, channels, height, width].

#include "compose/linalg.h"
#include "formats/coreml/common/arrays.h"
#include "formats/coreml/network/layer.h"

namespace transom::coreml::nn {
namespace {

Shape target_shape(const Layer& l) { return Shape::of(l.integers("targetShape")); }

Value filled(const Layer& l, const Shape& shape) { return l.b.full(DType::f32, shape, l.real("value")); }

Value broadcast(const Layer& l, const Shape& shape) { return l.b.expand(l.x(), l.b.broadcast(l.x().shape(), shape)); }

Value range_to(const Layer& l, Value end) {
  return range(l.b, l.input_or(1, "startValue"), end, l.input_or(2, "stepSizeValue"));
}

bool has_channels_last(const Layer& l) { return l.choice("mode", 2) == 1; }

Value flatten(const Layer& l) {
  return l.on_images([&](Value x) {
    return l.b.reshape(has_channels_last(l) ? l.b.move_axis(x, 1, 3) : x,
                       {x.dim(0), x.shape().from(1).product(), 1, 1});
  });
}

Value reshape(const Layer& l) {
  const Value x = l.x();
  Shape shape = target_shape(l);
  check(shape.rank() == 3 || shape.rank() == 4, "the target {} does not have 3 or 4 sizes", shape);
  shape = shape.rank() == 3 ? x.shape().first(2).followed_by(shape) : shape.spliced(1, 0, {x.dim(1)});
  // The batch takes no part.
  const auto batch_first = [&](Value whole) { return l.b.swap_axes(whole, 0, 1); };
  std::swap(shape[0], shape[1]);
  if (!has_channels_last(l)) return batch_first(l.b.reshape(batch_first(x), shape));
  const Value pixels = l.b.reshape(l.b.move_axis(batch_first(x), 2, 4), shape.without(2).followed_by({shape[2]}));
  return batch_first(l.b.move_axis(pixels, 4, 2));
}

Value permute(const Layer& l) {
  Ints perm = l.integers("axis", {0, 1, 2, 3});
  for (int64_t& axis : perm) axis = axis == 0 ? 0 : wrap_axis(axis, 4) + 1;
  perm.insert(perm.begin() + 1, 1);
  return l.b.transpose(l.x(), perm);
}

Value transpose(const Layer& l) {
  Ints perm = l.integers("axes");
  for (int64_t& axis : perm) axis = wrap_axis(axis, l.x().rank());
  return l.b.transpose(l.x(), perm);
}

Value squeeze(const Layer& l) {
  if (!l.flag("squeezeAll")) return squeezed(l.b, l.x(), l.integers("axes"));
  Shape shape = l.x().shape();
  std::erase(shape, Dim(1));
  for (const Dim& size : shape) l.b.require(less(1, size), "an axis that varies is not squeezed");
  return l.b.reshape(l.x(), shape);
}

Value tile(const Layer& l) {
  const Shape repeats = l.has_input(1) ? l.sizes_in(1) : Shape::of(l.integers("reps"));
  return l.b.tile(l.b.reshape(l.x(), l.x().shape().padded_to(repeats.rank())), repeats.padded_to(l.x().rank()));
}

Value slice(const Layer& l) {
  const int64_t axis = wrap_axis(static_cast<int64_t>(l.choice("axis", 3)) - 3, l.x().rank());
  return l.b.python_slice(l.x(), axis, l.integer("startIndex"), l.integer("endIndex"), l.integer("stride"));
}

/// After x, the inputs replace the parameters in this order. A list may go on past the last axis.
Value slice_nd(const Layer& l) {
  const auto cut = [&](const Shape& entries) { return entries.first(std::min(entries.rank(), l.x().rank())); };
  const auto list = [&](size_t index, std::string_view field) {
    return cut(l.has_input(index) ? l.sizes_in(index, {}) : Shape::of(l.integers(field)));
  };
  return sliced(l.b, l.x(),
                {l.name() == "sliceStatic" ? list(1, "beginIds") : cut(l.sizes_in(1, {})), list(2, "endIds"),
                 list(3, "strides").values(), list(4, "beginMasks").values(), list(5, "endMasks").values(),
                 list(6, "squeezeMasks").values()});
}

Value reverse(const Layer& l) {
  const Ints marks = l.integers("reverseDim");
  Ints axes = axis_range(0, std::ssize(marks));
  std::erase_if(axes, [&](int64_t axis) { return marks[axis] == 0; });
  return l.b.flip(l.x(), axes);
}

/// A handful of numbers may be sizes, which are floats here too, so only more count as a weight.
Value loaded(const Layer& l) {
  constexpr int64_t kMostSizes = 10;
  const Tensor data = l.weights("data", l.integers("shape"));
  return data.size() > kMostSizes ? l.weight("data", data) : l.b.constant(data);
}

Value constant_pad(const Layer& l) {
  Shape amounts = l.has_input(1) ? l.sizes_in(1) : Shape::of(l.integers("padAmounts"));
  if (l.flag("padToGivenOutputSizeMode")) {
    check(amounts.rank() == 2 * l.x().rank(), "the sizes {} do not fit {}", amounts, l.x().type());
    for (int i = 0; i < amounts.rank(); ++i) amounts[i] = max(amounts[i] - l.x().dim(i / 2), 0);
  }
  return padded(l.b, l.x(), PadMode::constant, amounts, l.real("value"));
}

Values split_evenly_or_by_size(const Layer& l, int64_t axis, const Ints& sizes) {
  return split(l.b, l.x(), axis, static_cast<int64_t>(l.output_count), sizes);
}

constexpr LayerReader kReaders[] = {
    {"copy", [](const Layer& l) { return l.x(); }},
    {"getShape", [](const Layer& l) { return l.b.sizes(l.x().shape()); }},
    {"loadConstantND", [](const Layer& l) { return loaded(l); }},
    {"loadConstant",
     [](const Layer& l) {
       return l.b.insert_axes(loaded(l), {0, 1});
     }},
    {"fillLike", [](const Layer& l) { return filled(l, l.x().shape()); }},
    {"fillStatic", [](const Layer& l) { return filled(l, target_shape(l)); }},
    {"fillDynamic", [](const Layer& l) { return filled(l, l.sizes_in(0)); }},
    {"rangeStatic", [](const Layer& l) { return range_to(l, l.b.scalar(DType::f32, l.real("endValue"))); }},
    {"rangeDynamic", [](const Layer& l) { return range_to(l, l.x()); }},
    {"broadcastToLike", [](const Layer& l) { return broadcast(l, l.input(1).shape()); }},
    {"broadcastToStatic", [](const Layer& l) { return broadcast(l, target_shape(l)); }},
    {"broadcastToDynamic", [](const Layer& l) { return broadcast(l, l.sizes_in(1)); }},

    {"flatten", flatten},
    {"reshape", reshape},
    {"reshapeStatic rankPreservingReshape",
     [](const Layer& l) { return reshape_to(l.b, l.x(), l.b.sizes(target_shape(l))); }},
    {"reshapeDynamic", [](const Layer& l) { return reshape_to(l.b, l.x(), l.input(1)); }},
    {"reshapeLike", [](const Layer& l) { return l.b.reshape(l.x(), l.input(1).shape()); }},
    {"flattenTo2D", [](const Layer& l) { return flattened_to_2d(l.b, l.x(), l.integer("axis")); }},
    {"expandDims", [](const Layer& l) { return l.b.insert_axes(l.x(), l.integers("axes")); }},
    {"squeeze", squeeze},
    {"permute", permute},
    {"transpose", transpose},

    {"tile", tile},
    {"sequenceRepeat",
     [](const Layer& l) {
       return l.b.tile(l.x(), {std::max<int64_t>(l.integer("nRepetitions"), 1), 1, 1, 1, 1});
     }},
    {"concat", [](const Layer& l) { return concatenated(l.b, l.inputs, l.flag("sequenceConcat") ? -5 : -3, false); }},
    {"concatND", [](const Layer& l) { return concatenated(l.b, l.inputs, l.integer("axis"), l.flag("interleave")); }},
    {"stack", [](const Layer& l) { return l.b.stack(l.inputs, wrap_axis(l.integer("axis"), l.x().rank() + 1)); }},
    {"split", [](const Layer& l) { return split_evenly_or_by_size(l, l.x().rank() - 3, {}); }},
    {"splitND", [](const Layer& l) { return split_evenly_or_by_size(l, l.axis(), l.integers("splitSizes")); }},
    {"slice", slice},
    {"sliceStatic sliceDynamic", slice_nd},
    {"sliceBySize",
     [](const Layer& l) { return sliced_by_size(l.b, l.x(), l.axis(), l.sizes_in(1, {}).at(0), l.integer("size")); }},
    {"slidingWindows",
     [](const Layer& l) { return sliding_windows(l.b, l.x(), l.axis(), l.integer("windowSize"), l.integer("step")); }},
    {"reverse", reverse},
    {"reverseSeq",
     [](const Layer& l) {
       return reversed_sequences(l.b, l.x(), l.input(1), l.axis("sequenceAxis"), l.axis("batchAxis"));
     }},
    {"constantPad", constant_pad},
    {"matrixBandPart",
     [](const Layer& l) { return band_part(l.b, l.x(), l.integer("numLower"), l.integer("numUpper")); }},
    {"lowerTriangular", [](const Layer& l) { return compose::triangle(l.b, l.x(), false, l.integer("k")); }},
    {"upperTriangular", [](const Layer& l) { return compose::triangle(l.b, l.x(), true, l.integer("k")); }},
};

}  // namespace

LayerFamily layout_layers() { return kReaders; }

}  // namespace transom::coreml::nn
