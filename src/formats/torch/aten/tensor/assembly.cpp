// Ops that copy elements into a new arrangement: joining, padding, flipping and repeating.

#include <algorithm>

#include "compose/search.h"
#include "formats/torch/aten/tensor/families.h"
#include "formats/torch/aten/tensor/operands.h"

namespace transom::torch {
namespace {

Value joined(Builder& b, Values parts, int64_t axis) {
  // For historical reasons an empty vector may be joined to anything.
  const Value first = parts[0];
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  return parts.empty() ? first : b.concat(parts, wrap_axis(axis, parts[0].rank()));
}

/// Joins the tensors after giving each at least `rank` axes.
Value joined_at_rank(Call& c, int rank, int64_t axis) {
  Values parts = c.tensors("tensors");
  for (Value& part : parts) part = c.b.reshape(part, with_least_rank(part.shape(), rank));
  return joined(c.b, parts, std::min<int64_t>(axis, parts[0].rank() - 1));
}

Argument column_stack(Call& c) {
  Values parts = c.tensors("tensors");
  for (Value& part : parts) {
    if (part.rank() < 2) part = c.b.reshape(part, {part.shape().product(), 1});
  }
  return joined(c.b, parts, 1);
}

Argument stack(Call& c) {
  const Values parts = c.tensors("tensors");
  return c.b.stack(parts, c.axis("dim", parts[0].rank() + 1));
}

/// `amounts` has a pair for each of the last axes, the last axis first.
Value padded(Builder& b, Value x, PadMode mode, const Shape& amounts, double value = 0) {
  check(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(), "the padding {} does not fit {}", amounts, x.type());
  Shape before = Shape::filled(x.rank(), 0);
  Shape after = before;
  for (int64_t i = 0; i < amounts.rank() / 2; ++i) {
    before[x.rank() - 1 - i] = amounts[2 * i];
    after[x.rank() - 1 - i] = amounts[2 * i + 1];
  }
  if (mode != PadMode::circular) return b.pad(x, mode, before, after, value);
  // Unlike the other modes, this one cuts first and wraps around what is left.
  const auto each = [](Shape sizes, Dim (*pick)(const Dim&, const Dim&)) {
    for (Dim& size : sizes) size = pick(size, 0);
    return sizes;
  };
  return b.pad(b.pad(x, mode, each(before, min), each(after, min)), mode, each(before, max), each(after, max));
}

Value padded_with_constant(Call& c) {
  const Value x = c.self();
  const Shape amounts = c.sizes("pad");
  if (!c.has("value")) return padded(c.b, x, PadMode::constant, amounts);
  const Value value = c.operand("value", x.dtype());
  if (const auto number = scalar_of(value); number && (is_float(x.dtype()) || std::abs(*number) < 0x1p53)) {
    return padded(c.b, x, PadMode::constant, amounts, *number);
  }
  const Value inside =
      padded(c.b, c.b.full(DType::boolean, x.shape().from(std::max(x.rank() - amounts.rank() / 2, 0)), 1),
             PadMode::constant, amounts);
  return c.b.select(inside, padded(c.b, x, PadMode::constant, amounts), value);
}

Argument pad(Call& c) {
  const std::string& name = c.text("mode");
  if (name == "constant") return padded_with_constant(c);
  const auto names = enum_names<PadMode>();
  const auto mode = std::ranges::find(names, name);
  check(mode != names.end(), "there is no padding mode \"{}\"", name);
  check(!c.has("value") || c.number("value") == 0, "{} padding takes no value", name);
  return padded(c.b, c.self(), static_cast<PadMode>(mode - names.begin()), c.sizes("pad"));
}

template <PadMode kMode>
Argument pad_in_mode(Call& c) {
  return padded(c.b, c.self(), kMode, c.sizes(c.has("pad") ? "pad" : "padding"));
}

Argument flip(Call& c) {
  const Ints axes = wrap_axes(c.integers("dims"), std::max(c.self().rank(), 1));
  return c.self().rank() == 0 ? c.self() : c.b.flip(c.self(), axes);
}

Argument rot90(Call& c) {
  const Ints axes = c.per_axis("dims", 2);
  Value x = c.self();
  for (int64_t turns = floor_mod(c.size("k"), 4).value(); turns > 0; --turns) {
    x = c.b.swap_axes(c.b.flip(x, {wrap_axis(axes[1], x.rank())}), axes[0], axes[1]);
  }
  return x;
}

Argument roll(Call& c) {
  const Shape shifts = c.sizes("shifts");
  Ints axes = c.integers("dims");
  Value x = axes.empty() ? c.b.flatten(c.self()) : c.self();
  if (axes.empty()) axes = {0};
  check(axes.size() == shifts.size(), "shifts and dims differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = wrap_axis(axes[i], x.rank());
    const Dim size = x.dim(axis);
    if (size != 0) x = c.b.rotate(x, axis, floor_mod(shifts[i], size));
  }
  return c.b.reshape(x, c.self().shape());
}

Argument repeat(Call& c) {
  const Shape repeats = c.sizes(c.has("dims") ? "dims" : "repeats").padded_to(c.self().rank());
  return c.b.tile(c.b.reshape(c.self(), c.self().shape().padded_to(repeats.rank())), repeats);
}

/// Each position of `counts` as often as it says. Without `output_size`, the length depends on the values.
Value repeated_positions(Call& c, Value counts) {
  counts = c.b.cast(counts, DType::i64);
  const Dim total = c.has("output_size") ? c.size("output_size")
                                         : c.b.to_sizes(c.b.reduce(ReduceFn::sum, counts, {0}), {.lowest = 0})[0];
  return compose::repeated_positions(c.b, counts, total);
}

Argument repeat_interleave(Call& c) {
  const Value x = c.has("dim") ? c.self() : c.b.flatten(c.self());
  const int64_t axis = c.has("dim") ? wrap_axis(c.integer("dim"), x.rank()) : 0;
  if (c["repeats"].is_tensor())
    return c.b.gather(x, repeated_positions(c, c.b.expand(c.tensor("repeats"), {x.dim(axis)})), axis);
  const Dim repeats = c.size("repeats");
  const Value spread = c.b.expand(c.b.unsqueeze(x, axis + 1), x.shape().spliced(axis + 1, 0, {repeats}));
  return c.b.reshape(spread, x.shape().with(axis, x.dim(axis) * repeats));
}

template <bool kInverse>
Argument pixel_shuffle(Call& c) {
  const Value x = c.self();
  const int64_t factor = c.integer(kInverse ? "downscale_factor" : "upscale_factor");
  check(x.rank() >= 3, "needs an image, got {}", x.type());
  const Shape leading = x.shape().first(x.rank() - 3);
  const Value images = c.b.reshape(x, x.shape().spliced(0, leading.rank(), {leading.product()}));
  const Value result = c.b.build(kInverse ? Op(PixelUnshuffle{factor}) : Op(PixelShuffle{factor}), {images});
  return c.b.reshape(result, result.shape().spliced(0, 1, leading));
}

constexpr AtenOp kOps[] = {
    {"cat|concat|concatenate(tensors, dim=0)",
     [](Call& c) -> Argument { return joined(c.b, c.tensors("tensors"), c.integer("dim")); }},
    {"hstack(tensors)", [](Call& c) -> Argument { return joined_at_rank(c, 1, 1); }},
    {"vstack|row_stack(tensors)", [](Call& c) -> Argument { return joined_at_rank(c, 2, 0); }},
    {"dstack(tensors)", [](Call& c) -> Argument { return joined_at_rank(c, 3, 2); }},
    {"column_stack(tensors)", column_stack},
    {"stack(tensors, dim=0)", stack},
    {"pad(self, pad, mode='constant', value=None)", pad},
    {"constant_pad_nd(self, pad, value=0)", [](Call& c) -> Argument { return padded_with_constant(c); }},
    {"reflection_pad1d|reflection_pad2d|reflection_pad3d(self, padding)", pad_in_mode<PadMode::reflect>},
    {"replication_pad1d|replication_pad2d|replication_pad3d(self, padding)", pad_in_mode<PadMode::replicate>},
    {"_pad_circular(self, pad)", pad_in_mode<PadMode::circular>},
    {"flip(self, dims)", flip},
    {"fliplr(self)", [](Call& c) -> Argument { return c.b.flip(c.self(), {1}); }},
    {"flipud(self)", [](Call& c) -> Argument { return c.b.flip(c.self(), {0}); }},
    {"rot90(self, k=1, dims=[0, 1])", rot90},
    {"roll(self, shifts, dims=[])", roll},
    {"repeat(self, repeats)", repeat},
    {"tile(self, dims)", repeat},
    {"repeat_interleave(self, repeats, dim=None, ~output_size=None)", repeat_interleave},
    {"repeat_interleave(repeats, output_size=None)",
     [](Call& c) -> Argument { return c.b.cast(repeated_positions(c, c.self()), c.self().dtype()); }},
    {"pixel_shuffle(self, upscale_factor)", pixel_shuffle<false>},
    {"pixel_unshuffle(self, downscale_factor)", pixel_shuffle<true>},
};

}  // namespace

Family assembly_ops() { return {"Joining, padding and repeating", kOps}; }

}  // namespace transom::torch
