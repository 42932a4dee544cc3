#pragma once

#include "ir/builder.h"

// Orthogonal decompositions of batches of small matrices, which are the last two axes. Where a vector's sign is open,
// only `qr` chooses the same one as LAPACK.
namespace transom::compose {

/// In descending order. The matrices need not be square, and may be complex.
Value singular_values(Builder& b, Value a);

/// Q and R of real matrices. With `is_complete`, Q is square.
std::pair<Value, Value> qr(Builder& b, Value a, bool is_complete);

struct SingularDecomposition {
  Value left;
  Value values;
  /// Its columns are the vectors, as those of `left` are.
  Value right;
};
/// Of real matrices. With `is_complete`, both factors are square.
SingularDecomposition svd(Builder& b, Value a, bool is_complete);

/// The eigenvalues of real symmetric matrices in ascending order, and their vectors as columns.
std::pair<Value, Value> symmetric_eigen(Builder& b, Value a);

}  // namespace transom::compose
