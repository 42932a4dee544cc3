// Singular values come from one-sided Jacobi rotations: once the columns are orthogonal, their lengths are the values,
// and the rotations are the right vectors. That converges quadratically, after a number of sweeps that grows with the
// logarithm of the size. Householder's QR then makes left vectors of the columns, also where some are zero.

#include "compose/orthogonal.h"

#include "compose/iterate.h"
#include "compose/linalg.h"

namespace transom::compose {
namespace {

void expect_real_matrices(Value a) {
  check(a.rank() >= 2 && is_float(a.dtype()), "needs real floating-point matrices, got {}", a.type());
}

Value transposed(Builder& b, Value x) { return b.swap_axes(x, -2, -1); }

Value column_dots(Builder& b, Value x, Value y) { return b.reduce(ReduceFn::sum, b.mul(b.conj(x), y), {x.rank() - 2}); }

Value identity_like(Builder& b, Value a, const Dim& order) {
  return b.expand(identity(b, a.dtype(), order, order), a.shape().spliced(a.rank() - 2, 2, {order, order}));
}

/// Divides by the largest magnitude, so that squares neither overflow nor vanish, and returns that too.
std::pair<Value, Value> normalized(Builder& b, Value a) {
  const Value peak = b.reduce(ReduceFn::max, b.abs(a), {a.rank() - 2, a.rank() - 1});
  const Value scale = b.select(b.equal(peak, 0), 1, peak);
  return {b.div(a, b.cast(scale, a.dtype())), scale};
}

/// Rotates each column i with column (round - i) mod n in all the matrices, so that in the first the two become
/// orthogonal.
Values orthogonalize_pairs(Builder& b, Values matrices, Value round) {
  const Value a = matrices[0];
  const Value own = b.iota(a.dim(-1));
  const Value partners = b.mod(b.sub(round, own), a.dim(-1));
  const Value others = b.gather(a, partners, a.rank() - 1);
  const Value coupling = b.select(b.equal(own, partners), 0, column_dots(b, others, a));
  const Value gap = b.mul(b.real(b.sub(column_dots(b, others, others), column_dots(b, a, a))), 0.5);
  const Value radius = b.add(b.abs(gap), b.sqrt(b.add(b.mul(gap, gap), b.mul(b.abs(coupling), b.abs(coupling)))));
  // The two columns of a pair turn in opposite senses, also when their lengths are equal.
  const Value forward = b.select(b.equal(gap, 0), b.less(own, partners), b.greater(gap, 0));
  const Value divisor = b.select(b.equal(radius, 0), 1, b.select(forward, radius, b.neg(radius)));
  const Value tangent = b.div(coupling, b.cast(divisor, a.dtype()));
  const Value secant = b.cast(b.sqrt(b.add(b.mul(b.abs(tangent), b.abs(tangent)), 1)), a.dtype());
  for (Value& x : matrices) x = b.div(b.sub(x, b.mul(tangent, b.gather(x, partners, a.rank() - 1))), secant);
  return matrices;
}

Values orthogonalized(Builder& b, Values matrices) {
  const Dim count = matrices[0].dim(-1);
  return iterate(b, count * (halvings(count) + 8), std::move(matrices),
                 [&](Value round, const Values& state) { return orthogonalize_pairs(b, state, round); });
}

/// `order` is [..., 1, columns].
Value with_columns(Builder& b, Value x, Value order) {
  return b.build(GatherAlong{x.rank() - 1}, {x, b.expand(order, x.shape().with(x.rank() - 1, order.dim(-1)))});
}

Value as_vectors(Builder& b, Value rows) { return b.squeeze(rows, {rows.rank() - 2}); }

/// Reflects column k of R onto its diagonal, and Q's transpose with it. A column with zeros below the diagonal stays.
Values reflected(Builder& b, Value k, const Values& state) {
  const Value r = state[0];
  const Value rows = b.unsqueeze(b.iota(r.dim(-2)), 1);
  const Value column = b.gather(r, b.reshape(k, {1}), r.rank() - 1);
  const Value head = b.gather(column, b.reshape(k, {1}), r.rank() - 2);
  const Value tail = b.select(b.less(k, rows), column, 0);
  const Value tail_squared = column_dots(b, tail, tail);
  const Value length = b.sqrt(b.add(b.mul(head, head), tail_squared));
  const Value normal = b.select(b.equal(rows, k), b.add(head, b.select(b.less(head, 0), b.neg(length), length)), tail);
  const Value is_idle = b.equal(tail_squared, 0);
  const Value gain = b.select(is_idle, 0, b.div(2, b.select(is_idle, 1, column_dots(b, normal, normal))));
  Values next;
  for (const Value x : state) next.push_back(b.sub(x, b.mul(normal, b.mul(gain, column_dots(b, normal, x)))));
  return next;
}

}  // namespace

Value singular_values(Builder& b, Value a) {
  check(a.rank() >= 2 && is_inexact(a.dtype()), "needs floating-point matrices, got {}", a.type());
  if (b.proves(less_equal(a.dim(-2), a.dim(-1)))) a = transposed(b, a);
  const auto [unit, scale] = normalized(b, a);
  const Value orthogonal = orthogonalized(b, {unit})[0];
  const Value lengths = b.mul(b.sqrt(b.real(column_dots(b, orthogonal, orthogonal))), scale);
  const Value order = b.build(ArgSort{a.rank() - 1, true, min(a.dim(-2), a.dim(-1))}, {lengths});
  return as_vectors(b, with_columns(b, lengths, order));
}

std::pair<Value, Value> qr(Builder& b, Value a, bool is_complete) {
  expect_real_matrices(a);
  const Dim rank = min(a.dim(-2), a.dim(-1));
  const auto [unit, scale] = normalized(b, a);
  const Values end = iterate(b, rank, {unit, identity_like(b, a, a.dim(-2))},
                             [&](Value k, const Values& state) { return reflected(b, k, state); });
  const auto kept = [&](Value x) { return is_complete ? x : b.slice(x, a.rank() - 2, 0, rank); };
  return {transposed(b, kept(end[1])), b.mul(triangle(b, kept(end[0]), true), scale)};
}

SingularDecomposition svd(Builder& b, Value a, bool is_complete) {
  expect_real_matrices(a);
  if (b.proves(less(a.dim(-2), a.dim(-1)))) {
    const auto [left, values, right] = svd(b, transposed(b, a), is_complete);
    return {right, values, left};
  }
  const Dim count = a.dim(-1);
  b.require(less_equal(count, a.dim(-2)), "the matrices are tall at all sizes, or wide at all sizes");
  const auto [unit, scale] = normalized(b, a);
  const Values end = orthogonalized(b, {unit, identity_like(b, a, count)});
  const Value lengths = b.sqrt(column_dots(b, end[0], end[0]));
  const Value order = b.build(ArgSort{a.rank() - 1, true, count}, {lengths});
  const auto [q, r] = qr(b, with_columns(b, end[0], order), is_complete);
  // R is diagonal, and its signs go to the right vectors.
  const Value diagonal = column_dots(b, r, identity(b, a.dtype(), r.dim(-2), count));
  const Value right = with_columns(b, end[1], order);
  return {q, as_vectors(b, b.mul(with_columns(b, lengths, order), scale)),
          b.select(b.less(diagonal, 0), b.neg(right), right)};
}

std::pair<Value, Value> symmetric_eigen(Builder& b, Value a) {
  expect_real_matrices(a);
  const Dim count = b.unify(a.dim(-2), a.dim(-1));
  const auto [unit, scale] = normalized(b, a);
  // After a shift that leaves no eigenvalue negative, the singular vectors are the eigenvectors.
  const Value shift = b.reduce(ReduceFn::max, b.reduce(ReduceFn::sum, b.abs(unit), {a.rank() - 2}), {a.rank() - 1});
  const Value one = identity_like(b, a, count);
  const Value vectors = orthogonalized(b, {b.add(unit, b.mul(one, shift)), one})[1];
  const Value values = b.mul(column_dots(b, vectors, b.matmul(unit, vectors)), scale);
  const Value order = b.build(ArgSort{a.rank() - 1, false, count}, {values});
  return {as_vectors(b, with_columns(b, values, order)), with_columns(b, vectors, order)};
}

}  // namespace transom::compose
