#include "compose/pooling.h"

#include <algorithm>
#include <utility>

namespace transom::compose {
namespace {

void expect_spatial(Value x, size_t count) {
  check(count > 0 && x.shape().size() == count + 2, "cannot pool {} over {} axes", x.type(), count);
}

Value planes_of(Builder& b, Value x) { return b.reshape(x, {x.dim(0) * x.dim(1), x.shape().from(2).product()}); }

/// The cells of one axis. All have as many taps as the widest one can, so the later taps of some lie past their end.
struct Cells {
  Cells(Builder& b, const Dim& size, const Dim& count) {
    b.require(less(0, count), "an axis is pooled to at least one cell");
    const Value scaled = b.unsqueeze(b.mul(b.iota(count), size), 1);
    first = b.floor_div(scaled, count);
    end = b.floor_div(b.add(scaled, size + count - 1), count);
    taps = b.add(first, b.iota(floor_div(size + 2 * count - 2, count)));
    repeating = b.min(taps, b.sub(end, 1));
  }

  Value first;
  Value end;
  Value taps;
  Value repeating;  ///< the taps, with a cell's last element in place of those past it
};

/// The width of equal cells, or 0 if they might not be equal.
int64_t even_width(const Dim& size, const Dim& cells) {
  return cells == 0 ? 0 : exact_quotient(size, cells).value_or(0).constant().value_or(0);
}

Value pool_evenly(Builder& b, PoolFn fn, Value x, const Ints& kernel) {
  const Ints none(kernel.size(), 0);
  return element_count(kernel) == 1 ? x : b.build(Pool{fn, kernel, kernel, Ints(kernel.size(), 1), none, none}, {x});
}

/// Pools the axes whose cells are uneven by gathering, one at a time, and the others with `Pool`.
Value pool_adaptively(Builder& b, PoolFn fn, Value x, const Shape& cells) {
  expect_spatial(x, cells.size());
  const bool averages = fn != PoolFn::max;
  if (cells.product() == 1) return b.reduce(averages ? ReduceFn::mean : ReduceFn::max, x, axis_range(2, x.rank()));
  Ints kernel;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const int64_t width = even_width(x.dim(axis), cells[axis - 2]);
    kernel.push_back(std::max<int64_t>(width, 1));
    if (width > 0) continue;
    const Cells cell(b, x.dim(axis), cells[axis - 2]);
    const Shape trailing = Shape::filled(x.rank() - axis - 1, 1);
    const auto aligned = [&](Value table) { return b.reshape(table, table.shape().followed_by(trailing)); };
    Value taps = b.gather(x, cell.repeating, axis);
    if (averages) {
      const Value count = b.cast(b.sub(cell.end, cell.first), x.dtype());
      taps = b.select(aligned(b.less(cell.taps, cell.end)), b.div(taps, aligned(count)), 0);
    }
    x = b.squeeze(b.reduce(averages ? ReduceFn::sum : ReduceFn::max, taps, {axis + 1}), {axis + 1});
  }
  return pool_evenly(b, fn, x, kernel);
}

}  // namespace

Pool with_ceil_mode(Pool pool, Value x) {
  expect_spatial(x, pool.kernel.size());
  for (int64_t i = 0; i < std::ssize(pool.kernel); ++i) {
    check(pool.strides.at(i) > 0, "strides are positive");
    const Dim reach = (Dim(pool.kernel[i]) - 1) * pool.dilations.at(i);
    const Dim most = min(Dim(pool.pad_after.at(i)) + pool.strides[i] - 1, reach);
    const Dim unused = floor_mod(x.dim(i + 2) + pool.pad_before.at(i) + most - reach - 1, pool.strides[i]);
    pool.pad_after[i] = max(unused.is_constant() ? most - unused : most, min(most, pool.pad_after[i])).value();
  }
  return pool;
}

Value pool(Builder& b, Value x, const Pool& pool, bool ceil_mode) {
  Pool wider = ceil_mode ? with_ceil_mode(pool, x) : pool;
  if (pool.fn != PoolFn::average || wider.pad_after == pool.pad_after) return b.build(wider, {x});
  Shape before{0, 0};
  Shape after{0, 0};
  for (size_t i = 0; i < pool.kernel.size(); ++i) {
    before.push_back(std::exchange(wider.pad_before[i], 0));
    after.push_back(std::min(pool.pad_after[i], wider.pad_after[i]));
    wider.pad_after[i] -= after.back().value();
  }
  wider.fn = PoolFn::average_inside;
  return b.build(wider, {b.pad(x, PadMode::constant, before, after)});
}

Value lp_pool(Builder& b, Value x, Pool pool, double p) {
  pool.fn = PoolFn::average;
  return b.pow(b.mul(b.build(pool, {b.pow(b.abs(x), p)}), element_count(pool.kernel)), 1 / p);
}

Maxima max_of_windows(Builder& b, Value x, const Values& windows) {
  expect_spatial(x, windows.size());
  Shape pooled = x.shape().first(2);
  Value table = b.full(DType::i64, {1, 1, 1}, 0);  // [planes or 1, windows, taps]
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    const Shape here = windows[i].shape().padded_to(3);
    const Value both = b.add(b.insert_axes(b.mul(table, x.dim(i + 2)), {2, 4}),
                             b.reshape(windows[i], {here[0], 1, here[1], 1, here[2]}));
    table = b.reshape(both, {both.dim(0), both.dim(1) * here[1], both.dim(3) * here[2]});
    pooled.push_back(here[1]);
  }
  const Value planes = planes_of(b, x);
  const Value first_of_plane = b.along_axis(b.mul(b.iota(planes.dim(0)), planes.dim(1)), 0, 3);
  const Value taps = table.dim(0) == 1 ? b.gather(planes, b.squeeze(table, {0}), 1)
                                       : b.gather(b.flatten(planes), b.add(table, first_of_plane), 0);
  const Shape rows = table.shape().with(2, 1);
  const Value first_of_row = b.reshape(b.mul(b.iota(rows.product()), table.dim(2)), rows);
  const Value places = b.gather(b.flatten(table), b.add(b.build(ArgExtreme{2, true}, {taps}), first_of_row), 0);
  return {b.reshape(b.reduce(ReduceFn::max, taps, {2}), pooled), b.reshape(places, pooled)};
}

Value places_of_maxima(Builder& b, Value x, const Pool& pool) {
  const Shape pooled = b.build(pool, {x}).shape();
  Values windows;
  for (int64_t i = 0; i < std::ssize(pool.kernel); ++i) {
    const int64_t dilation = pool.dilations[i];
    const Value starts = b.sub(b.mul(b.iota(pooled[i + 2]), pool.strides[i]), pool.pad_before[i]);
    const Value at = b.add(b.unsqueeze(starts, 1), b.mul(b.iota(pool.kernel[i]), dilation));
    // Padding repeats a tap that is inside, so it can win only together with that one.
    const auto whole_taps = [&](Value excess) {
      return b.mul(b.floor_div(b.add(b.max(excess, 0), dilation - 1), dilation), dilation);
    };
    const Dim last = x.dim(i + 2) - 1;
    const Value inside = b.sub(b.add(at, whole_taps(b.neg(at))), whole_taps(b.sub(at, last)));
    windows.push_back(b.min(b.max(inside, 0), last));
  }
  return max_of_windows(b, x, windows).places;
}

Value unpool(Builder& b, Value x, Value places, const Shape& sizes) {
  expect_spatial(x, sizes.size());
  const Value planes = planes_of(b, x);
  const Value zeros = b.full(x.dtype(), {planes.dim(0), sizes.product()}, 0);
  return b.reshape(b.build(ScatterAlong{1}, {zeros, b.reshape(b.cast(places, DType::i64), planes.shape()), planes}),
                   x.shape().first(2).followed_by(sizes));
}

Value adaptive_average_pool(Builder& b, Value x, const Shape& cells) {
  return pool_adaptively(b, PoolFn::average, x, cells);
}

Maxima adaptive_max_pool(Builder& b, Value x, const Shape& cells) {
  const Value values = pool_adaptively(b, PoolFn::max, x, cells);
  Values windows;
  for (int64_t i = 0; i < cells.rank(); ++i) windows.push_back(Cells(b, x.dim(i + 2), cells[i]).repeating);
  return {values, max_of_windows(b, x, windows).places};
}

}  // namespace transom::compose
