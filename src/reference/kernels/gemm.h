#pragma once

#include "support/function_ref.h"
#include "tensor/tensor.h"

namespace transom::kernels {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// A block of B that is to be copied to `data`, row after row, `width` elements apart.
template <class T>
struct Panel {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
  int64_t width;
  T* data;

  void copy_from(const Matrix<T>& matrix) const;
};

/// `count` products C[m, n] = A[m, k] B[k, n], whose results lie one after another.
struct Products {
  int64_t count;
  int64_t m;
  int64_t n;
  int64_t k;
};

/// B is only ever read through `pack_b`, so a convolution can supply it straight from the image.
template <class T>
void gemm(const Products& sizes, FunctionRef<Matrix<T>(int64_t product)> a,
          FunctionRef<void(int64_t product, const Panel<T>&)> pack_b, T* c);

/// Both operands have rank 2 or more, and their leading axes broadcast.
void matmul(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, Tensor& out);

}  // namespace transom::kernels
