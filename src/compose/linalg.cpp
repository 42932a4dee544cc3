#include "compose/linalg.h"

#include <numbers>

#include "compose/iterate.h"

namespace transom::compose {
namespace {

Shape batch_of(Value x) { return x.shape().first(x.rank() - 2); }

Dim order_of(Builder& b, Value a) {
  check(a.rank() >= 2, "needs square matrices, got {}", a.type());
  return b.unify(a.dim(-2), a.dim(-1));
}

void expect_inexact(Value a) { check(is_inexact(a.dtype()), "needs floating-point matrices, got {}", a.type()); }

/// The batch of the solution.
Shape system_batch(Builder& b, Value a, Value rhs) {
  expect_inexact(a);
  check(rhs.rank() >= 2, "the right-hand side {} is not a matrix", rhs.type());
  b.unify(order_of(b, a), rhs.dim(-2));
  return b.broadcast(batch_of(a), batch_of(rhs));
}

Value in_batch(Builder& b, Value x, const Shape& batch) {
  return b.expand(x, batch.followed_by(x.shape().from(x.rank() - 2)));
}

// Both keep their axis.
Value row(Builder& b, Value x, Value k) { return b.gather(x, b.reshape(k, {1}), x.rank() - 2); }
Value column(Builder& b, Value x, Value k) { return b.gather(x, b.reshape(k, {1}), x.rank() - 1); }

Value row_numbers(Builder& b, const Dim& count) { return b.unsqueeze(b.iota(count), 1); }

/// Step k of an elimination with partial pivoting.
struct PivotStep {
  PivotStep(Builder& b, Value matrix, Value k) : rows(row_numbers(b, matrix.dim(-2))), here(b.equal(rows, k)) {
    const int64_t axis = matrix.rank() - 2;
    best = b.build(ArgExtreme{axis, true}, {b.select(b.less(rows, k), -1, b.abs(column(b, matrix, k)))});
    const Value order = b.select(here, best, b.select(b.equal(rows, best), k, rows));
    swapped = b.build(GatherAlong{axis}, {matrix, b.expand(order, matrix.shape())});
    pivot_row = row(b, swapped, k);
    pivot = column(b, pivot_row, k);
    // Below a zero pivot there is nothing to clear, and the later pivots have to stay finite.
    multipliers = b.div(column(b, swapped, k), b.select(b.equal(pivot, 0), 1, pivot));
    cleared = b.sub(swapped, b.mul(multipliers, pivot_row));
  }

  Value rows;
  Value here;     ///< true in row k
  Value best;     ///< the row with the largest candidate
  Value swapped;  ///< the matrix after that row has changed places with row k
  Value pivot_row;
  Value pivot;
  Value multipliers;
  Value cleared;  ///< `swapped` with zeros in column k
};

/// Gauss-Jordan elimination of the leading square of `system`. `x` is the whole reduced system.
Solution eliminate(Builder& b, Value system) {
  const int64_t last = system.rank() - 1;
  const Value ones = b.full(system.dtype(), system.shape().with(last, 1), 1);
  const Values end = iterate(b, system.dim(-2), {system, ones}, [&](Value k, const Values& state) -> Values {
    const PivotStep step(b, state[0], k);
    return {b.select(step.here, b.div(step.pivot_row, step.pivot), step.cleared),
            b.select(step.here, b.select(b.equal(step.best, k), step.pivot, b.neg(step.pivot)), state[1])};
  });
  return {end[0], b.squeeze(end[1], {last})};
}

}  // namespace

Value identity(Builder& b, DType dtype, const Dim& rows, const Dim& columns) {
  return b.cast(b.equal(row_numbers(b, rows), b.iota(columns)), dtype);
}

Value adjoint(Builder& b, Value x) { return b.conj(b.swap_axes(x, -2, -1)); }

Value triangle(Builder& b, Value x, bool upper, const Operand& offset) {
  check(x.rank() >= 2, "needs a matrix, got {}", x.type());
  const Value edge = b.add(row_numbers(b, x.dim(-2)), offset);
  const Value columns = b.iota(x.dim(-1));
  return b.select(upper ? b.less_equal(edge, columns) : b.less_equal(columns, edge), x, 0);
}

Solution solve(Builder& b, Value a, Value rhs) {
  const Shape batch = system_batch(b, a, rhs);
  const auto [reduced, pivots] =
      eliminate(b, b.concat({in_batch(b, a, batch), in_batch(b, rhs, batch)}, batch.rank() + 1));
  return {b.slice(reduced, -1, a.dim(-1), rhs.dim(-1)), pivots};
}

Solution invert(Builder& b, Value a) {
  const Dim n = order_of(b, a);
  return solve(b, a, identity(b, a.dtype(), n, n));
}

Factorization factorize(Builder& b, Value a) {
  expect_inexact(a);
  const Dim n = order_of(b, a);
  const Value none = b.full(DType::i64, a.shape().with(a.rank() - 1, 1), 0);
  const Values end = iterate(b, n, {a, none}, [&](Value k, const Values& state) -> Values {
    const PivotStep step(b, state[0], k);
    const Value left = b.select(b.equal(b.iota(n), k), step.multipliers, step.swapped);
    const Value below = b.select(b.less(k, b.iota(n)), step.cleared, left);
    return {b.select(b.less(k, step.rows), below, step.swapped), b.select(step.here, step.best, state[1])};
  });
  return {end[0], b.squeeze(end[1], {a.rank() - 1})};
}

Value permutation_matrix(Builder& b, Value exchanges, const Dim& rows, DType dtype) {
  check(exchanges.rank() > 0, "the pivots need an axis");
  const int64_t last = exchanges.rank() - 1;
  // Where each row of the matrix has got to.
  const Value start = b.expand(b.iota(rows), exchanges.shape().with(last, rows));
  const Value places = iterate(b, exchanges.dim(last), {start}, [&](Value k, const Values& state) -> Values {
    const Value other = column(b, exchanges, k);
    return {b.select(b.equal(state[0], k), other, b.select(b.equal(state[0], other), k, state[0]))};
  })[0];
  return b.cast(b.equal(b.unsqueeze(places, last + 1), b.iota(rows)), dtype);
}

Value pivots(Builder& b, Value a) {
  expect_inexact(a);
  order_of(b, a);
  return eliminate(b, a).pivots;
}

Value determinant(Builder& b, Value a) {
  const Value factors = pivots(b, a);
  return b.reshape(b.reduce(ReduceFn::prod, factors, {factors.rank() - 1}), batch_of(a));
}

Value solve_triangular(Builder& b, Value a, Value rhs, bool upper, bool unit_diagonal) {
  const Value start = in_batch(b, rhs, system_batch(b, a, rhs));
  const Dim n = a.dim(-1);
  const Value rows = row_numbers(b, n);
  return iterate(b, n, {start}, [&](Value round, const Values& state) -> Values {
    const Value k = upper ? b.sub(n - 1, round) : round;
    const Value factors = column(b, a, k);
    const Value solved = unit_diagonal ? row(b, state[0], k) : b.div(row(b, state[0], k), row(b, factors, k));
    const Value open = upper ? b.less(rows, k) : b.less(k, rows);
    return {b.select(open, b.sub(state[0], b.mul(factors, solved)), b.select(b.equal(rows, k), solved, state[0]))};
  })[0];
}

Value cholesky(Builder& b, Value a) {
  expect_inexact(a);
  const Dim n = order_of(b, a);
  const Values end = iterate(b, n, {a}, [&](Value k, const Values& state) -> Values {
    const Value next = column(b, state[0], k);
    const Value scaled = b.div(next, b.cast(b.sqrt(b.real(row(b, next, k))), a.dtype()));
    const Value finished = b.select(b.equal(b.iota(n), k), scaled, state[0]);
    return {b.select(b.less(k, b.iota(n)), b.sub(state[0], b.mul(scaled, adjoint(b, scaled))), finished)};
  });
  return triangle(b, end[0], false);
}

Value matrix_power(Builder& b, Value a, int64_t exponent) {
  const Dim n = order_of(b, a);
  if (exponent == 0) return b.expand(identity(b, a.dtype(), n, n), a.shape());
  Value square = exponent < 0 ? invert(b, a).x : a;
  Value product;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) product = product ? b.matmul(product, square) : square;
    square = b.matmul(square, square);
  }
  return product;
}

Value matrix_exp(Builder& b, Value a) {
  expect_inexact(a);
  const Dim n = order_of(b, a);
  // exp(a) is exp(a / 2^s) squared s times, and with a norm of at most 1 the series is short.
  const Value norm = b.reduce(ReduceFn::max, b.reduce(ReduceFn::sum, b.abs(a), {a.rank() - 2}), {a.rank() - 1});
  const Value bits = b.unary(UnaryFn::ceil, b.div(b.log(norm), std::numbers::ln2));
  constexpr int kMostSquarings = 1024;
  const Value squarings = b.select(b.greater(bits, 0), b.min(bits, kMostSquarings), 0);
  const Value small = b.mul(a, b.cast(b.pow(0.5, squarings), a.dtype()));
  const Value one = identity(b, a.dtype(), n, n);
  Value sum = b.expand(one, a.shape());
  for (int term = real_dtype(a.dtype()) == DType::f64 ? 18 : 10; term > 0; --term)
    sum = b.add(one, b.div(b.matmul(small, sum), term));
  return b.while_loop(
      {sum, squarings},
      [&](const Values& state) { return b.greater(b.reduce(ReduceFn::max, b.flatten(state[1]), {0}), 0); },
      [&](const Values& state) -> Values {
        return {b.select(b.greater(state[1], 0), b.matmul(state[0], state[0]), state[0]), b.sub(state[1], 1)};
      })[0];
}

}  // namespace transom::compose
