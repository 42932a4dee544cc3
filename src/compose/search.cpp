#include "compose/search.h"

#include <limits>

#include "compose/iterate.h"

namespace transom::compose {
namespace {

Value inverse_permutation(Builder& b, Value order) {
  return b.build(ScatterAlong{}, {order, order, b.iota(order.dim(0))});
}

/// One stable sort for each column, from the last to the first.
Value lexicographic_order(Builder& b, Value rows) {
  const Dim width = rows.dim(1);
  if (width == 1) return sorting_order(b, b.flatten(rows), 0);
  return iterate(b, width, {b.iota(rows.dim(0))}, [&](Value round, const Values& state) -> Values {
    const Value keys = b.flatten(b.gather(rows, b.reshape(b.sub(width - 1, round), {1}), 1));
    return {b.gather(state[0], sorting_order(b, b.gather(keys, state[0], 0), 0), 0)};
  })[0];
}

/// Whether each row differs from the one before it.
Value starts_run(Builder& b, Value rows) {
  const Value positions = b.iota(rows.dim(0));
  const Value differences = b.not_equal(rows, b.gather(rows, b.max(b.sub(positions, 1), 0), 0));
  const Value count = b.flatten(b.reduce(ReduceFn::sum, b.cast(differences, DType::i32), {1}));
  return b.logical_or(b.greater(count, 0), b.equal(positions, 0));
}

}  // namespace

Value search_sorted(Builder& b, Value sorted, Value values, bool after) {
  check(sorted.rank() == 1 || (sorted.rank() > 1 && sorted.rank() == values.rank()), "cannot search {} for {}",
        sorted.type(), values.type());
  const int64_t axis = sorted.rank() - 1;
  const Dim length = sorted.dim(axis);
  const Values bounds{b.full(DType::i64, values.shape(), 0), b.full(DType::i64, values.shape(), length)};
  return iterate(b, halvings(length), bounds, [&](Value /*round*/, const Values& state) -> Values {
    const Value low = state[0];
    const Value high = state[1];
    // Once the bounds have met, they may lie past the end.
    const Value middle = b.floor_div(b.add(low, high), 2);
    const Value inside = b.min(middle, length - 1);
    const Value probe = axis == 0 ? b.gather(sorted, inside, 0) : b.build(GatherAlong{axis}, {sorted, inside});
    const Value is_before = after ? b.less(values, probe) : b.less_equal(values, probe);
    return {b.select(is_before, low, b.min(b.add(middle, 1), high)), b.select(is_before, middle, high)};
  })[0];
}

Value comparable(Builder& b, Value x) {
  return is_float(x.dtype()) ? b.select(b.unary(UnaryFn::is_nan, x), std::numeric_limits<double>::infinity(), x) : x;
}

Value sorting_order(Builder& b, Value x, int64_t axis, bool descending) {
  const Value order = b.build(ArgSort{axis, descending, x.dim(axis)}, {comparable(b, x)});
  if (!is_float(x.dtype())) return order;
  // A stable partition separates NaN from infinity again.
  const Value missing = b.unary(UnaryFn::is_nan, b.build(GatherAlong{axis}, {x, order}));
  const Value leads = descending ? missing : b.logical_not(missing);
  const Value seen = b.build(CumSum{axis}, {b.cast(leads, DType::i64)});
  const Value total = b.reduce(ReduceFn::sum, b.cast(leads, DType::i64), {axis});
  const Value trailing = b.add(b.sub(total, seen), b.along_axis(b.iota(x.dim(axis)), axis, x.rank()));
  return b.build(ScatterAlong{axis}, {order, b.select(leads, b.sub(seen, 1), trailing), order});
}

Value sum_into_bins(Builder& b, Value bins, Value weights, const Dim& count) {
  return b.build(ScatterAlong{0, ScatterMode::add},
                 {b.full(weights.dtype(), {count}, 0), bins, b.expand(weights, bins.shape())});
}

Value repeated_positions(Builder& b, Value counts, const Dim& total) {
  // The position rises by one wherever a run ends.
  const Value ends = b.build(CumSum{0}, {b.cast(counts, DType::i64)});
  const Value rises = sum_into_bins(b, ends, b.scalar(DType::i64, 1), total + 1);
  return b.slice(b.build(CumSum{0}, {rises}), 0, 0, total);
}

Groups unique(Builder& b, Value x, int64_t axis, Grouping grouping) {
  const Dim length = x.dim(axis);
  const Value rows = b.reshape(b.move_axis(x, axis, 0), {length, x.shape().without(axis).product()});
  const Value order = grouping == Grouping::consecutive ? Value() : lexicographic_order(b, rows);
  const Value starts = starts_run(b, order ? b.gather(rows, order, 0) : rows);
  Value firsts = b.flatten(b.nonzero(starts));
  Value inverse = b.sub(b.build(CumSum{0}, {b.cast(starts, DType::i64)}), 1);
  if (order) {
    firsts = b.gather(order, firsts, 0);
    inverse = b.gather(inverse, inverse_permutation(b, order), 0);
  }
  if (grouping == Grouping::first_seen) {
    const Value by_occurrence = sorting_order(b, firsts, 0);
    firsts = b.gather(firsts, by_occurrence, 0);
    inverse = b.gather(inverse_permutation(b, by_occurrence), inverse, 0);
  }
  return {b.gather(x, firsts, axis), firsts, inverse,
          sum_into_bins(b, inverse, b.scalar(DType::i64, 1), firsts.dim(0))};
}

}  // namespace transom::compose
