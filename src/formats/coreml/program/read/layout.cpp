// Ops that make tensors, or rearrange their elements.

#include <algorithm>

#include "formats/coreml/common/arrays.h"
#include "formats/coreml/program/read/families.h"

namespace transom::coreml::mil {
namespace {

Value filled(MilCall& c, const Shape& shape) {
  return c.b.expand(c.has("value") ? c.b.reshape(c.value("value"), {}) : c.b.scalar(dtype_of(c.declared().dtype), 0),
                    shape);
}

Value reshape_like(MilCall& c) {
  const Values references = c.values("ref_tensors");
  const auto each = [&](std::string_view parameter) {
    const Shape numbers = read_sizes(c.b, concatenated(c.b, c.values(parameter), 0, false));
    check(numbers.size() == references.size(), "{} does not have an entry for each tensor", parameter);
    return numbers;
  };
  const Shape begins = each("begins");
  const Shape ends = each("ends");
  const Shape to_end = each("end_masks");
  Shape shape;
  for (size_t i = 0; i < references.size(); ++i) {
    const Span axes =
        python_slice(c.b, references[i].rank(), begins[i], to_end[i] != 0 ? std::nullopt : std::optional(ends[i]), 1);
    shape = shape.followed_by(references[i].shape().from(axes.begin.value()).first(axes.count.value()));
  }
  return c.b.reshape(c.x(), shape);
}

Value squeeze(MilCall& c) {
  Ints axes = c.axes();
  // Whether a size that varies is dropped shows only in the declared rank.
  const auto ones = std::ranges::count_if(axes, [&](int64_t axis) { return c.x().dim(axis) == 1; });
  if (c.x().rank() - ones == c.declared().rank())
    std::erase_if(axes, [&](int64_t axis) { return c.x().dim(axis) != 1; });
  return squeezed(c.b, c.x(), axes);
}

Value transpose(MilCall& c) {
  Ints perm = c.integers("perm");
  for (int64_t& axis : perm) axis = wrap_axis(axis, c.x().rank());
  return c.b.transpose(c.x(), perm);
}

Subscript subscript_of(MilCall& c) {
  return {c.sizes("begin"),           c.sizes("end"),
          c.integers("stride", {}),   c.integers("begin_mask", {}),
          c.integers("end_mask", {}), c.integers("squeeze_mask", {})};
}

Value slice_by_size(MilCall& c) {
  Value x = c.x();
  const Shape begin = c.sizes("begin");
  const Shape size = c.sizes("size", {-1, Range::kUnbounded});
  check(begin.rank() == x.rank() && size.rank() == x.rank(), "the slice does not fit {}", x.type());
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = sliced_by_size(c.b, x, axis, begin[axis], size[axis]);
  return x;
}

Values split(MilCall& c) {
  const int64_t count = std::ssize(c.outputs());
  check(c.integer("num_splits", count) == count, "num_splits is not the number of results");
  return coreml::split(c.b, c.x(), c.axis(0, c.x().rank()), count, c.integers("split_sizes", {}));
}

Value pad(MilCall& c) {
  const auto mode = static_cast<PadMode>(c.choice("mode", {"constant", "reflect", "replicate"}));
  return padded(c.b, c.x(), mode, c.sizes("pad", kAnySize), c.number("constant_val", 0));
}

Value reverse_sequence(MilCall& c) {
  const int rank = c.x().rank();
  return reversed_sequences(c.b, c.x(), c.value("lengths"), wrap_axis(c.integer("seq_axis", 0), rank),
                            wrap_axis(c.integer("batch_axis", 0), rank));
}

constexpr OpReader kReaders[] = {
    {"identity", [](MilCall& c) { return c.x(); }},
    {"shape", [](MilCall& c) { return c.b.sizes(c.x().shape(), DType::i32); }},
    {"fill", [](MilCall& c) { return filled(c, c.sizes("shape", kAnySize)); }},
    {"fill_like", [](MilCall& c) { return filled(c, c.value("ref_tensor").shape()); }},
    {"range_1d",
     [](MilCall& c) {
       if (!is_float(c.value("end").dtype())) return range(c.b, c.value("start"), c.value("end"), c.value("step"));
       return range(c.b, c.wide("start"), c.wide("end"), c.wide("step"));
     }},
    {"reshape", [](MilCall& c) { return reshape_to(c.b, c.x(), c.value("shape")); }},
    {"reshape_like", reshape_like},
    {"flatten2d", [](MilCall& c) { return flattened_to_2d(c.b, c.x(), c.integer("axis", 1)); }},
    {"expand_dims", [](MilCall& c) { return c.b.insert_axes(c.x(), c.integers("axes")); }},
    {"squeeze", squeeze},
    {"transpose", transpose},
    {"tile", [](MilCall& c) { return c.b.tile(c.x(), c.sizes("reps", kAnySize).padded_to(c.x().rank())); }},
    {"slice_by_index", [](MilCall& c) { return sliced(c.b, c.x(), subscript_of(c)); }},
    {"slice_update", [](MilCall& c) { return with_slice_replaced(c.b, c.x(), subscript_of(c), c.value("update")); }},
    {"slice_by_size", slice_by_size},
    {"split", split},
    {"concat",
     [](MilCall& c) { return concatenated(c.b, c.values("values"), c.integer("axis"), c.flag("interleave")); }},
    {"stack", [](MilCall& c) { return c.b.stack(c.values("values"), c.axis(0, c.values("values")[0].rank() + 1)); }},
    {"pad", pad},
    {"reverse", [](MilCall& c) { return c.b.flip(c.x(), c.axes()); }},
    {"reverse_sequence", reverse_sequence},
    {"sliding_windows",
     [](MilCall& c) {
       return sliding_windows(c.b, c.x(), c.axis(0, c.x().rank()), c.integer("size"), c.integer("stride", 1));
     }},
    {"band_part", [](MilCall& c) { return band_part(c.b, c.x(), c.integer("lower", -1), c.integer("upper", -1)); }},
};

}  // namespace

OpFamily layout_ops() { return kReaders; }

}  // namespace transom::coreml::mil
