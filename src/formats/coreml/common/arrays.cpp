#include "formats/coreml/common/arrays.h"

#include <algorithm>
#include <cmath>

#include "compose/indexing.h"
#include "compose/linalg.h"
#include "compose/recurrent.h"
#include "compose/windows.h"

namespace transom::coreml {
namespace {

Value places_of(Builder& b, const Indexing& how, Value x, Value indices) {
  indices = b.cast(indices, DType::i64);
  return how.wraps && how.addressing != Addressing::coordinates ? b.wrap_indices(indices, x.dim(how.axis)) : indices;
}

}  // namespace

Value sliced_by_size(Builder& b, Value x, int64_t axis, const Dim& begin, const Dim& size) {
  const Dim first = compose::from_either_end(begin, x.dim(axis));
  const Dim rest = x.dim(axis) - first;
  return b.slice(x, axis, first, size + (rest - size) * indicator(less(size, 0)));
}

Values split(Builder& b, Value x, int64_t axis, int64_t count, const Ints& sizes) {
  check(count > 0 && (sizes.empty() || std::ssize(sizes) == count), "cannot split into {} parts", count);
  Values parts;
  Dim begin = 0;
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(b.slice(x, axis, begin, sizes.empty() ? floor_div(x.dim(axis), count) : Dim(sizes[i])));
    begin = begin + parts.back().dim(axis);
  }
  b.require(equal(begin, x.dim(axis)), "the parts make up the whole axis");
  return parts;
}

Value concatenated(Builder& b, Values parts, int64_t axis, bool interleave) {
  check(!parts.empty(), "there is nothing to join");
  for (Value& part : parts) part = b.reshape(part, part.shape().padded_to(1));
  axis = wrap_axis(axis, parts[0].rank());
  if (!interleave) return b.concat(parts, axis);
  const Value stacked = b.stack(parts, axis + 1);
  return b.reshape(stacked, stacked.shape().spliced(axis, 2, {stacked.dim(axis) * int64_t{std::ssize(parts)}}));
}

Value squeezed(Builder& b, Value x, const Ints& axes) {
  Ints dropped = wrap_axes(axes, x.rank());
  std::erase_if(dropped, [&](int64_t axis) { return !x.dim(axis).range().contains(1); });
  return b.squeeze(x, dropped);
}

Value flattened_to_2d(Builder& b, Value x, int64_t axis) {
  if (axis != x.rank()) axis = wrap_axis(axis, x.rank());
  return b.reshape(x, {x.shape().first(axis).product(), x.shape().from(axis).product()});
}

Value padded(Builder& b, Value x, PadMode mode, const Shape& amounts, double value) {
  check(amounts.rank() % 2 == 0 && amounts.rank() <= 2 * x.rank(), "the padding {} does not fit {}", amounts, x.type());
  Shape before = Shape::filled(x.rank() - amounts.rank() / 2, 0);
  Shape after = before;
  for (int i = 0; i < amounts.rank(); ++i) (i % 2 == 0 ? before : after).push_back(amounts[i]);
  return b.build(Pad{mode, before, after, value}, {x});
}

Value trimmed(Builder& b, Value x, const Ints& amounts) {
  check(amounts.size() == 4 && x.rank() >= 2, "cannot crop {} by [{}]", x.type(), join(amounts));
  for (const int64_t axis : {-2, -1}) {
    const int64_t before = amounts[2 * axis + 4];
    x = b.slice(x, axis, before, x.dim(axis) - before - amounts[2 * axis + 5]);
  }
  return x;
}

Value sliding_windows(Builder& b, Value x, int64_t axis, int64_t size, int64_t stride) {
  check(size > 0 && stride > 0, "a window's size and stride are positive");
  return b.swap_axes(compose::frames(b, x, axis, size, stride), axis, axis + 1);
}

Value reversed_sequences(Builder& b, Value x, Value lengths, int64_t sequence_axis, int64_t batch_axis) {
  check(sequence_axis != batch_axis, "the sequences and the batch share an axis");
  const int64_t moved_batch = batch_axis == 0 ? sequence_axis : batch_axis;
  const Value leading = b.swap_axes(b.swap_axes(x, 0, sequence_axis), 1, moved_batch);
  return b.swap_axes(b.swap_axes(compose::reverse_sequences(b, leading, lengths), 1, moved_batch), 0, sequence_axis);
}

Value band_part(Builder& b, Value x, int64_t lower, int64_t upper) {
  check(x.rank() >= 2, "{} has no matrices", x.type());
  if (lower >= 0) x = compose::triangle(b, x, true, -lower);
  return upper >= 0 ? compose::triangle(b, x, false, upper) : x;
}

Value cumulative_sum(Builder& b, Value x, int64_t axis, bool exclusive, bool reverse) {
  const auto turned = [&](Value whole) { return reverse ? b.flip(whole, {axis}) : whole; };
  const Value sums = b.build(CumSum{axis}, {turned(x)});
  return turned(exclusive ? b.pad_axis(sums, axis, 1, -1) : sums);
}

Value reduced(Builder& b, Reduction reduction, Value x, const Ints& axes) {
  const auto sum = [&](Value terms) { return b.reduce(ReduceFn::sum, terms, axes); };
  switch (reduction) {
    case Reduction::sum: return sum(x);
    case Reduction::mean: return b.reduce(ReduceFn::mean, x, axes);
    case Reduction::prod: return b.reduce(ReduceFn::prod, x, axes);
    case Reduction::max: return b.reduce(ReduceFn::max, x, axes);
    case Reduction::min: return b.reduce(ReduceFn::min, x, axes);
    case Reduction::l1: return sum(b.abs(x));
    case Reduction::l2: return b.sqrt(sum(b.mul(x, x)));
    case Reduction::sum_square: return sum(b.mul(x, x));
    case Reduction::log_sum: return b.log(sum(x));
    case Reduction::log_sum_exp: break;
  }
  // The shift keeps exp finite. An infinite one would turn everything into NaN.
  const Value peak = b.reduce(ReduceFn::max, x, axes);
  const Value shift = b.select(b.less(b.abs(peak), HUGE_VAL), peak, 0);
  return b.add(b.log(sum(b.exp(b.sub(x, shift)))), shift);
}

Value gathered(Builder& b, const Indexing& how, Value x, Value indices) {
  const Value places = places_of(b, how, x, indices);
  if (how.addressing == Addressing::coordinates) return compose::gather_nd(b, x, places);
  return how.addressing == Addressing::slices ? b.gather(x, places, how.axis)
                                              : compose::gather_elements(b, x, places, how.axis);
}

Value scattered(Builder& b, const Indexing& how, Combining combining, Value x, Value indices, Value updates) {
  const Value places = places_of(b, how, x, indices);
  const auto scatter = [&](ScatterMode mode, Value into, Value values) {
    if (how.addressing == Addressing::coordinates) return compose::scatter_nd(b, into, places, values, mode);
    return how.addressing == Addressing::slices ? compose::scatter_slices(b, into, places, how.axis, values, mode)
                                                : compose::scatter_elements(b, into, places, how.axis, values, mode);
  };
  switch (combining) {
    case Combining::update: return scatter(ScatterMode::update, x, updates);
    case Combining::add: return scatter(ScatterMode::add, x, updates);
    case Combining::sub: return scatter(ScatterMode::add, x, b.neg(updates));
    case Combining::mul: return scatter(ScatterMode::mul, x, updates);
    case Combining::max: return scatter(ScatterMode::max, x, updates);
    case Combining::min: return scatter(ScatterMode::min, x, updates);
    case Combining::div: break;
  }
  const Value divisors = scatter(ScatterMode::mul, b.full(x.dtype(), x.shape(), 1), updates);
  return is_float(x.dtype()) ? b.div(x, divisors) : b.trunc_div(x, divisors);
}

}  // namespace transom::coreml
