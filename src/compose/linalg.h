#pragma once

#include "ir/builder.h"

// Direct methods for batches of real or complex matrices, which are the last two axes. Leading axes broadcast.
// Each takes one step for each row, so they suit small matrices. A graph cannot raise an error: where a system has no
// solution, the result is not finite.
namespace transom::compose {

Value identity(Builder& b, DType dtype, const Dim& rows, const Dim& columns);
/// The conjugate transpose.
Value adjoint(Builder& b, Value x);
/// Zeros below (`upper`) or above a diagonal. `offset` is a size or an int64 scalar, and positive above the main one.
Value triangle(Builder& b, Value x, bool upper, const Operand& offset = 0);

struct Solution {
  Value x;
  /// [..., n], signed so that their product is the determinant.
  Value pivots;
};
/// Solves `a x = rhs` with partial pivoting.
Solution solve(Builder& b, Value a, Value rhs);
Solution invert(Builder& b, Value a);
struct Factorization {
  /// The upper factor, and below its diagonal the lower one, whose own diagonal is ones.
  Value factors;
  /// [..., n]: the row that was exchanged with row k in step k.
  Value exchanges;
};
/// LU with partial pivoting.
Factorization factorize(Builder& b, Value a);
/// The matrix that undoes such exchanges among `rows` rows, which is the P of `a = P L U`.
Value permutation_matrix(Builder& b, Value exchanges, const Dim& rows, DType dtype);
/// As in `Solution`.
Value pivots(Builder& b, Value a);
Value determinant(Builder& b, Value a);

/// Solves `a x = rhs`, reading one triangle of `a`, and its diagonal unless that is taken to be ones.
Value solve_triangular(Builder& b, Value a, Value rhs, bool upper, bool unit_diagonal = false);
/// The lower factor, from the lower triangle of `a`.
Value cholesky(Builder& b, Value a);

Value matrix_power(Builder& b, Value a, int64_t exponent);
Value matrix_exp(Builder& b, Value a);

}  // namespace transom::compose
