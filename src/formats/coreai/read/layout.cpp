// Shapes, rearranging, indexing and images.

#include "compose/indexing.h"
#include "compose/subscript.h"
#include "formats/coreai/read/call.h"
#include "import/computed_sizes.h"
#include "support/limits.h"

namespace transom::coreai {
namespace {

/// Where a size is computed from data, the file may still say what it is.
Shape result_sizes(Call& c, size_t index) {
  const ValueType& declared = c.result_type();
  const bool is_known = known_sizes(c.value(index)).has_value();
  return !is_known && declared.is_fixed() ? Shape::of(declared.shape) : c.sizes(index, kAnySize);
}

Value broadcast_in_dims(Call& c) {
  const Value x = c.moved();
  const Shape sizes = c.sizes(1, kAnySize);
  const Ints axes = c.integers(2);
  check(axes.size() == sizes.size(), "it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape shape = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) shape[wrap_axis(axes[i], x.rank())] = sizes[i];
  return c.b.expand(x, shape);
}

Value broadcast_to(Call& c) { return c.b.expand(c.moved(), c.b.broadcast(result_sizes(c, 1), c.moved().shape())); }

Value transpose(Call& c) {
  Ints permutation = c.integers(1);
  for (int64_t& axis : permutation) axis = wrap_axis(axis, c.moved().rank());
  return c.b.transpose(c.moved(), permutation);
}

Value concat(Call& c) {
  Values parts = c.values(1);
  check(!parts.empty(), "it has nothing to join");
  for (Value& part : parts) {
    if (part.rank() == 0) part = c.b.reshape(part, {1});
  }
  return c.b.concat(parts, c.axis(0, parts[0].rank()));
}

Values split(Call& c) {
  const Value x = c.moved();
  const int64_t axis = c.axis(2, x.rank());
  const Shape given = c.sizes(1, kAnySize);
  const bool is_one_size = c.value(1).rank() == 0;
  check(is_one_size || given.size() == c.op.results.size(), "it has {} sizes for {} parts", given.size(),
        c.op.results.size());
  Values parts;
  Dim begin = 0;
  while (parts.size() < c.op.results.size()) {
    const bool is_last = parts.size() + 1 == c.op.results.size();
    const Dim size = !is_one_size ? given[parts.size()] : is_last ? x.dim(axis) - begin : given[0];
    parts.push_back(c.b.slice(x, axis, begin, size));
    begin = begin + size;
  }
  c.b.require(equal(begin, x.dim(axis)), "the parts fill the axis");
  return parts;
}

/// The operands after the first. An end that no axis reaches stands for the axis' own.
compose::Subscript subscript(Call& c) {
  const Shape shape = c.moved().shape();
  compose::Subscript bounds{.begin = c.sizes(1), .end = c.sizes(2), .strides = c.integers(3)};
  for (size_t axis = 0; axis < std::min(bounds.end.size(), bounds.strides.size()); ++axis) {
    const bool is_open = bounds.end[axis].constant() >= std::numeric_limits<int32_t>::max() && bounds.strides[axis] > 0;
    bounds.to_end.push_back(is_open ? 1 : 0);
    if (bounds.strides[axis] >= 0 || axis >= std::min(shape.size(), bounds.begin.size())) continue;
    // Unlike in Python, a backward slice starts at the first element at the least, and an end of -1 is before that.
    const Dim& size = shape[axis];
    Dim& end = bounds.end[axis];
    bounds.begin[axis] = max(bounds.begin[axis], -size);
    end = min(end + size * min(max(-1 - end, 0), 1), size - 1) - size;
  }
  return bounds;
}

/// Mirrors an axis with its outermost elements included.
Value pad_symmetrically(Builder& b, Value x, const Shape& before, const Shape& after) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Value mirrored = b.flip(x, {axis});
    x = b.concat(
        {b.slice(mirrored, axis, x.dim(axis) - before[axis], before[axis]), x, b.slice(mirrored, axis, 0, after[axis])},
        axis);
  }
  return x;
}

Value pad(Call& c) {
  const Value x = c.moved();
  const Shape amounts = c.sizes(1, kAnySize);
  check(amounts.rank() == 2 * x.rank(), "it has {} amounts for {}", amounts.size(), x.type());
  Shape before;
  Shape after;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  const Value filler = c.value(2);
  if (c.mode() == "symmetric") return pad_symmetrically(c.b, x, before, after);
  const auto names = enum_names<PadMode>();
  const auto mode = static_cast<PadMode>(std::ranges::find(names, c.mode()) - names.begin());
  if (mode != PadMode::constant) return c.b.pad(x, mode, before, after);
  if (const std::optional<double> number = scalar_of(filler)) return c.b.pad(x, mode, before, after, *number);
  const Value is_inside = c.b.pad(c.b.full(DType::boolean, x.shape(), 1), mode, before, after);
  return c.b.select(is_inside, c.b.pad(c.value(), mode, before, after), c.b.reshape(filler, {}));
}

Value gather_along_axis(Call& c) {
  const Value x = c.value();
  const int64_t axis = c.axis(2, x.rank());
  return compose::gather_elements(c.b, x, c.indices(1, x.dim(axis)), axis);
}

Value scatter_along_axis(Call& c) {
  const Value x = c.value();
  const int64_t axis = c.axis(3, x.rank());
  Value updates = c.value(2);
  std::string_view name = c.mode();
  if (name == "sub") std::tie(updates, name) = std::pair(c.b.neg(updates), "add");
  if (name == "div") std::tie(updates, name) = std::pair(c.b.div(1, updates), "mul");
  const auto names = enum_names<ScatterMode>();
  const auto mode = static_cast<ScatterMode>(std::ranges::find(names, name) - names.begin());
  return compose::scatter_elements(c.b, x, c.indices(1, x.dim(axis)), axis, updates, mode);
}

Value scatter_nd(Call& c) {
  const std::vector<Block>& regions = c.op.regions;
  const bool replaces = regions.size() == 1 && regions[0].arguments.size() == 2 && regions[0].operations.size() == 1 &&
                        regions[0].operations[0].operands == ValueIds{regions[0].arguments[1]};
  check(replaces, "only replacing elements is supported");
  return compose::scatter_nd(c.b, c.value(0), c.value(1), c.value(2), ScatterMode::update);
}

/// An image is held as [1, 3, height, width], with its colors in the order of its pixels.
Value image_to_tensor(Call& c) {
  constexpr int kOpaque = 255;
  const ValueType& image = c.operand_type(0);
  check(image.kind == ValueType::Kind::image, "it takes an image, not {}", image);
  const Value pixels = c.b.transpose(c.b.squeeze(c.moved(), {0}), {1, 2, 0});
  const Dim before = image.pixels == PixelFormat::argb ? 1 : 0;
  const Dim after = image.pixels == PixelFormat::bgra ? 1 : 0;
  return c.b.pad(pixels, PadMode::constant, {0, 0, before}, {0, 0, after}, kOpaque);
}

Value tensor_to_image(Call& c) {
  const ValueType& image = c.result_type();
  check(image.kind == ValueType::Kind::image && c.moved().rank() == 3, "it cannot make {} of {}", image,
        c.moved().type());
  const Value colors = c.b.slice(c.moved(), 2, image.pixels == PixelFormat::argb ? 1 : 0, 3);
  return c.b.cast(c.b.unsqueeze(c.b.transpose(colors, {2, 0, 1}), 0), DType::f32);
}

constexpr OpReader kReaders[] = {
    {"get_shape", [](Call& c) { return c.b.sizes(c.moved().shape()); }},
    {"broadcast_shapes", [](Call& c) { return c.b.sizes(c.b.broadcast(c.sizes(0, kAnySize), c.sizes(1, kAnySize))); }},
    {"reshape", [](Call& c) { return c.b.reshape_inferring(c.moved(), result_sizes(c, 1)); }},
    {"expand_dims", [](Call& c) { return c.b.insert_axes(c.moved(), c.integers(1)); }},
    {"shrink_dims", [](Call& c) { return c.b.squeeze(c.moved(), wrap_axes(c.integers(1), c.moved().rank())); }},
    {"broadcast_in_dims", broadcast_in_dims},
    {"broadcast_to", broadcast_to},
    {"tile",
     [](Call& c) {
       const Shape repeats = c.sizes(1, kAnySize);
       const Value x = c.b.reshape(c.moved(), c.moved().shape().padded_to(repeats.rank()));
       return c.b.tile(x, repeats.padded_to(x.rank()));
     }},
    {"transpose", transpose},
    {"reverse", [](Call& c) { return c.b.flip(c.moved(), wrap_axes(c.integers(1), c.moved().rank())); }},
    {"concat", concat},
    {"split", split},
    {"slice", [](Call& c) { return compose::sliced(c.b, c.moved(), subscript(c)); }},
    {"slice_update", [](Call& c) { return compose::with_slice_replaced(c.b, c.value(), subscript(c), c.value(4)); }},
    {"pad", pad},
    {"range", [](Call& c) { return range(c.b, c.value(0), c.value(1), c.value(2)); }},
    {"gather_along_axis", gather_along_axis},
    {"gather_nd", [](Call& c) { return compose::gather_nd(c.b, c.value(0), c.value(1)); }},
    {"scatter_along_axis", scatter_along_axis},
    {"scatter_nd", scatter_nd},
    {"non_zero", [](Call& c) { return c.b.nonzero(c.b.cast(c.value(), DType::boolean)); }},
    {"image_to_tensor", image_to_tensor},
    {"tensor_to_image", tensor_to_image},
    // These only tell a device how to lay a tensor out.
    {"ax.copy_with_constraints_v1 ax.copy_discarding_constraints_v1", [](Call& c) { return c.moved(); }},
};

}  // namespace

OpFamily layout_ops() { return kReaders; }

}  // namespace transom::coreai
