#include "ops/resize.h"

namespace transom {
namespace {

constexpr double kKeys = -0.75;

/// Input pixels per output pixel.
Value step_of(Builder& b, const Dim& from, const Resizing& resizing, DType dtype) {
  if (resizing.align_corners) return b.div(b.scalar(dtype, from - 1), max(resizing.size - 1, 1));
  if (resizing.scale) return b.scalar(dtype, 1 / *resizing.scale);
  return b.div(b.scalar(dtype, from), resizing.size);
}

Value cubic_weight(Builder& b, Value distance, bool near) {
  if (near) return b.add(b.mul(b.mul(b.sub(b.mul(distance, kKeys + 2), kKeys + 3), distance), distance), 1);
  return b.mul(b.sub(b.mul(b.add(b.mul(b.sub(distance, 5), distance), 8), distance), 4), kKeys);
}

}  // namespace

Value resize_axis(Builder& b, Value x, int64_t axis, const Resizing& resizing) {
  const Dim from = x.dim(axis);
  if (from == resizing.size && resizing.scale.value_or(1) == 1) return x;

  const DType precise = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  const Value step = step_of(b, from, resizing, precise);
  const Value edges = b.cast(b.iota(resizing.size), precise);
  const Value centres = b.mul(b.add(edges, 0.5), step);
  const auto sample = [&](Value position) { return b.gather(x, b.min(b.max(position, 0), from - 1), axis); };
  if (resizing.filter == ResizeFilter::nearest) return sample(b.cast(b.mul(edges, step), DType::i64));
  if (resizing.filter == ResizeFilter::nearest_exact) return sample(b.cast(centres, DType::i64));

  const Value position = resizing.align_corners ? b.mul(edges, step) : b.sub(centres, 0.5);
  const Value left = b.cast(b.floor(position), DType::i64);
  const Value t = b.sub(position, b.floor(position));
  const auto tap = [&](int offset, Value weight) {
    return b.mul(sample(b.add(left, offset)), b.along_axis(b.cast(weight, x.dtype()), axis, x.rank()));
  };
  if (resizing.filter == ResizeFilter::linear) return b.add(tap(0, b.sub(1, t)), tap(1, t));
  return b.add(b.add(tap(-1, cubic_weight(b, b.add(t, 1), false)), tap(0, cubic_weight(b, t, true))),
               b.add(tap(1, cubic_weight(b, b.sub(1, t), true)), tap(2, cubic_weight(b, b.sub(2, t), false))));
}

}  // namespace transom
