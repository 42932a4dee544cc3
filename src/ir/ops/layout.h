#pragma once

#include "ir/graph.h"
#include "ir/ops/functions.h"

// Ops that rearrange elements. Axes are never negative, and sizes are given directly, never as tensors.
namespace transom {

struct Reshape {
  Shape shape;
  TRANSOM_OP("reshape", shape);
};

/// Axis i of the result is axis perm[i] of the operand.
struct Transpose {
  Ints perm;
  TRANSOM_OP("transpose", perm);
};

/// Repeats axes of size 1. The rank stays.
struct Expand {
  Shape shape;
  TRANSOM_OP("expand", shape);

  /// How often each axis of `operand` is repeated.
  Shape repeats(const Shape& operand) const;
};

/// On every axis, `size` elements from `begin`, a positive `step` apart. Nothing is clamped.
struct Slice {
  Shape begin;
  Shape size;
  Ints step;
  TRANSOM_OP("slice", begin, size, step);

  /// Whether the whole of that axis of `operand` is kept.
  bool keeps(const Shape& operand, int64_t axis) const { return begin[axis] == 0 && size[axis] == operand[axis]; }
  /// Just past the last element taken on an axis.
  Dim end(int64_t axis) const { return begin[axis] + (size[axis] - 1) * step[axis] + 1; }

  /// Bounds as Python and the file formats take them. They count from the end where that makes them constants.
  struct Bounds {
    Dim start;
    std::optional<Dim> stop;
  };
  Bounds python_bounds(const Shape& operand, int64_t axis) const;
};

/// (x, part): x with `part` in place of a slice along one axis.
struct SliceUpdate {
  int64_t axis = 0;
  Dim begin;
  int64_t step = 1;
  TRANSOM_OP("slice_update", axis, begin, step);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

struct Concat {
  int64_t axis = 0;
  TRANSOM_OP("concat", axis);
};

/// Amounts are not negative, one for each axis. `reflect` adds less than the axis' size, `circular` at most that.
struct Pad {
  PadMode mode = PadMode::constant;
  Shape before;
  Shape after;
  double value = 0;
  TRANSOM_OP("pad", mode, before, after, value);
  std::optional<Values> decompose(Builder& b, const Values& in) const;

  bool pads(int64_t axis) const { return before[axis] != 0 || after[axis] != 0; }
  /// The part of this padding that acts on the axes from `first` to before `end`.
  Pad restricted_to(int64_t first, int64_t end) const;
};

struct Flip {
  Ints axes;
  TRANSOM_OP("flip", axes);
};

/// Spreads each run of factor² channels of [batch, channels, height, width] over a square of pixels, row by row.
struct PixelShuffle {
  int64_t factor = 1;
  TRANSOM_OP("pixel_shuffle", factor);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The inverse of `PixelShuffle`.
struct PixelUnshuffle {
  int64_t factor = 1;
  TRANSOM_OP("pixel_unshuffle", factor);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// The positions in `larger` of the axes of size 1 that it has over `smaller`, if that is the only difference.
std::optional<Ints> added_unit_axes(const Shape& smaller, const Shape& larger);

template <>
std::span<const std::string_view> enum_names<PadMode>();

}  // namespace transom
