#include "compose/windows.h"

namespace transom::compose {

Value frames(Builder& b, Value x, int64_t axis, const Dim& taps, const Dim& stride, int64_t dilation) {
  b.require(less(0, stride), "the step between windows is positive");
  const Dim slack = x.dim(axis) - (taps - 1) * dilation - 1;
  b.require(less_equal(0, slack), "the window fits in the input");
  const Value starts = b.mul(b.iota(floor_div(slack, stride) + 1), stride);
  return b.gather(x, b.add(b.unsqueeze(b.mul(b.iota(taps), dilation), 1), starts), axis);
}

// Each element gathers from the few frames that can cover it, which unlike a scatter runs in parallel everywhere.
Value overlap_add(Builder& b, Value x, int64_t axis, const Dim& skipped, const Dim& size, const Dim& stride,
                  int64_t dilation) {
  b.require(less(0, stride), "the step between windows is positive");
  const Dim taps = x.dim(axis);
  const Dim count = x.dim(axis + 1);
  const Dim extent = (taps - 1) * dilation + 1;
  const Value at = b.add(b.iota(size), skipped);
  const Value frame = b.sub(b.floor_div(at, stride), b.unsqueeze(b.iota(ceil_div(extent, stride)), 1));
  const Value offset = b.sub(at, b.mul(frame, stride));
  const Value tap = b.floor_div(offset, dilation);
  Value covers = b.logical_and(b.logical_and(b.less_equal(0, frame), b.less(frame, count)), b.less(offset, extent));
  if (dilation > 1) covers = b.logical_and(covers, b.equal(b.mul(tap, dilation), offset));

  const Value with_zero = b.pad_axis(b.reshape(x, x.shape().spliced(axis, 2, {taps * count})), axis, 0, 1);
  const Value parts = b.gather(with_zero, b.select(covers, b.add(b.mul(tap, count), frame), taps * count), axis);
  return b.squeeze(b.reduce(ReduceFn::sum, parts, {axis}), {axis});
}

Shape Patch::positions(Builder& b, const Shape& sizes) const {
  for (const Ints* list : {&kernel, &strides, &dilations, &pad_before, &pad_after})
    check(list->size() == sizes.size(), "a window has {} entries for {} spatial axes", list->size(), sizes.size());
  Shape counts;
  for (size_t i = 0; i < sizes.size(); ++i) {
    check(kernel[i] > 0 && strides[i] > 0 && dilations[i] > 0, "strides, dilations and kernel sizes are positive");
    check(pad_before[i] >= 0 && pad_after[i] >= 0, "padding is negative");
    const Dim slack = sizes[i] + pad_before[i] + pad_after[i] - Dim(kernel[i] - 1) * dilations[i] - 1;
    b.require(less_equal(0, slack), "the window fits in the padded input");
    counts.push_back(floor_div(slack, strides[i]) + 1);
  }
  return counts;
}

Value image_to_columns(Builder& b, Value x, const Patch& patch) {
  check(x.rank() > 2, "cannot take patches of {}", x.type());
  const Shape positions = patch.positions(b, x.shape().from(2));
  const int64_t spatial = positions.rank();
  const auto amounts = [](const Ints& pads) { return Shape{0, 0}.followed_by(Shape::of(pads)); };
  const Value padded = b.pad(x, PadMode::constant, amounts(patch.pad_before), amounts(patch.pad_after));
  Value tap = b.sizes({0});
  Value start = tap;
  for (int64_t i = 0; i < spatial; ++i) {
    const auto extended = [&](Value places, const Dim& count, int64_t step) {
      return b.flatten(b.add(b.unsqueeze(b.mul(places, padded.dim(i + 2)), 1), b.mul(b.iota(count), step)));
    };
    tap = extended(tap, patch.kernel[i], patch.dilations[i]);
    start = extended(start, positions[i], patch.strides[i]);
  }
  const Value planes = b.reshape(padded, {x.dim(0), x.dim(1), padded.shape().from(2).product()});
  return b.reshape(b.gather(planes, b.add(b.unsqueeze(tap, 1), start), 2),
                   {x.dim(0), x.dim(1) * tap.dim(0), start.dim(0)});
}

Value columns_to_image(Builder& b, Value columns, const Shape& sizes, const Patch& patch) {
  check(columns.rank() == 3, "columns are [batch, channels * taps, positions], not {}", columns.type());
  const Shape positions = patch.positions(b, sizes);
  const int64_t spatial = sizes.rank();
  const Shape leading{columns.dim(0), floor_div(columns.dim(1), element_count(patch.kernel))};
  Ints paired{0, 1};
  for (int64_t i = 0; i < spatial; ++i) paired.insert(paired.end(), {2 + i, 2 + spatial + i});
  Value x =
      b.transpose(b.reshape(columns, leading.followed_by(Shape::of(patch.kernel)).followed_by(positions)), paired);
  for (int64_t i = 0; i < spatial; ++i)
    x = overlap_add(b, x, 2 + i, patch.pad_before[i], sizes[i], patch.strides[i], patch.dilations[i]);
  return x;
}

Value stft(Builder& b, Value signal, Value window, const Dim& hop, bool onesided, FftDivisor divisor) {
  check(signal.rank() > 0 && window.rank() == 1, "cannot apply a window of {} to {}", window.type(), signal.type());
  const int64_t axis = signal.rank() - 1;
  const Dim length = window.dim(0);
  Value framed = b.swap_axes(frames(b, signal, axis, length, hop), axis, axis + 1);
  if (is_complex(window.dtype())) framed = b.cast(framed, window.dtype());
  framed = b.mul(framed, b.cast(window, framed.dtype()));
  check(!onesided || !is_complex(framed.dtype()), "the spectrum of a complex signal is not one-sided");
  return b.build(Fft{onesided ? FftKind::from_real : FftKind::complex, axis + 1, length, false, divisor},
                 {onesided ? framed : b.cast(framed, complex_dtype(framed.dtype()))});
}

}  // namespace transom::compose
