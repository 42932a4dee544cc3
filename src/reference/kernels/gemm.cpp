#include "reference/kernels/gemm.h"

#include <algorithm>

#include "reference/kernels/dispatch.h"
#include "simd/scratch.h"
#include "simd/tiles.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/strided.h"

namespace transom::kernels {
namespace {

constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 192;

constexpr int64_t kWidestPanel = 64;
using simd::kTileRows;

/// `rows` rows of A, from the panel's first depth on, times the panel. Row i of the result is at `c + starts[i]`.
template <class T>
void multiply_panel(std::span<const T* const> rows, int64_t stride, const Panel<T>& panel, T* c,
                    const int64_t* starts) {
  if constexpr (std::is_same_v<T, float>) {
    simd::multiply_strip({{rows.data(), std::ssize(rows)},
                          panel.first_row * stride,
                          panel.rows,
                          stride,
                          panel.data,
                          nullptr,
                          panel.first_row > 0},
                         {c, starts, panel.first_column, panel.columns}, {});
  } else {
    using Sum = Accumulator<T>;
    for (const T* a : rows) {
      T* to = c + *starts++ + panel.first_column;
      Sum sums[kWidestPanel] = {};
      for (int64_t k = 0; k < panel.rows; ++k) {
        const Sum factor(a[(panel.first_row + k) * stride]);
        for (int64_t j = 0; j < panel.columns; ++j) sums[j] += factor * Sum(panel.data[k * panel.width + j]);
      }
      for (int64_t j = 0; j < panel.columns; ++j)
        to[j] = static_cast<T>(panel.first_row > 0 ? sums[j] + Sum(to[j]) : sums[j]);
    }
  }
}

/// The part of one product's C that a thread computes in one go.
struct Block {
  int64_t product;
  int64_t first_row;
  int64_t end_row;
  int64_t first_column;
  int64_t end_column;
};

template <class T>
void multiply_block(const Products& sizes, const Block& block, const Matrix<T>& a,
                    FunctionRef<void(int64_t, const Panel<T>&)> pack_b, T* c) {
  std::vector<const T*> rows;
  Ints starts;
  for (int64_t i = block.first_row; i < block.end_row; ++i) {
    rows.push_back(a.data + i * a.row_stride);
    starts.push_back(i * sizes.n);
  }
  const Scratch<T> packed(kBlockDepth * kWidestPanel);
  for (int64_t k = 0; k < sizes.k; k += kBlockDepth) {
    for (int64_t j = block.first_column; j < block.end_column; j += simd::panel_width()) {
      const int64_t columns = std::min(simd::panel_width(), block.end_column - j);
      const Panel<T> panel{k,       std::min(kBlockDepth, sizes.k - k), j,
                           columns, simd::whole_vectors(columns),       packed.data()};
      // Unused lanes are multiplied too, and stale subnormals there would be slow.
      if (columns < panel.width) std::fill_n(panel.data, panel.rows * panel.width, T{});
      pack_b(block.product, panel);
      multiply_panel<T>(rows, a.column_stride, panel, c, starts.data());
    }
  }
}

template <class T>
Matrix<T> matrix_of(const Tensor& x, bool transposed, const Ints& batch, int64_t product) {
  const Layout layout = Layout::broadcast(x.shape(), batch.size() + 2);
  const T* data = x.data<T>();
  for (size_t axis = batch.size(); axis-- > 0; product /= batch[axis])
    data += product % batch[axis] * layout.strides[axis];
  const int64_t row = x.shape().back();
  return transposed ? Matrix<T>{data, 1, row} : Matrix<T>{data, row, 1};
}

}  // namespace

template <class T>
void Panel<T>::copy_from(const Matrix<T>& matrix) const {
  const T* from = matrix.data + first_row * matrix.row_stride + first_column * matrix.column_stride;
  if (matrix.column_stride == 1) {
    for (int64_t k = 0; k < rows; ++k) std::copy_n(from + k * matrix.row_stride, columns, data + k * width);
    return;
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < rows; ++k) data[k * width + j] = from[k * matrix.row_stride + j * matrix.column_stride];
  }
}

template <class T>
void gemm(const Products& sizes, FunctionRef<Matrix<T>(int64_t)> a, FunctionRef<void(int64_t, const Panel<T>&)> pack_b,
          T* c) {
  const int64_t elements = sizes.count * sizes.m * sizes.n;
  if (elements == 0 || sizes.k == 0) {
    std::fill_n(c, elements, T{});
    return;
  }
  const int64_t column_blocks = ceil_div(sizes.n, kBlockColumns);
  const int64_t columns = ceil_div(ceil_div(sizes.n, column_blocks), kWidestPanel) * kWidestPanel;
  // Rows are split only to keep the threads evenly busy, because each part packs B again.
  const int64_t jobs = sizes.count * column_blocks;
  const int64_t wanted = jobs >= 4 * thread_count() || jobs % thread_count() == 0 ? 1 : thread_count();
  const int64_t rows = ceil_div(ceil_div(sizes.m, wanted), kTileRows) * kTileRows;
  const int64_t row_blocks = ceil_div(sizes.m, rows);

  parallel_for(jobs * row_blocks, rows * columns * sizes.k / 8, [&](int64_t begin, int64_t end) {
    for (int64_t job = begin; job < end; ++job) {
      const int64_t i = job % row_blocks * rows;
      const int64_t j = job / row_blocks % column_blocks * columns;
      const int64_t product = job / row_blocks / column_blocks;
      const Block block{product, i, std::min(i + rows, sizes.m), j, std::min(j + columns, sizes.n)};
      multiply_block(sizes, block, a(product), pack_b, c + product * sizes.m * sizes.n);
    }
  });
}

template struct Panel<float>;
template struct Panel<double>;
template void gemm(const Products&, FunctionRef<Matrix<float>(int64_t)>,
                   FunctionRef<void(int64_t, const Panel<float>&)>, float*);
template void gemm(const Products&, FunctionRef<Matrix<double>(int64_t)>,
                   FunctionRef<void(int64_t, const Panel<double>&)>, double*);

void matmul(const Tensor& a, const Tensor& b, bool transpose_a, bool transpose_b, Tensor& out) {
  const Ints batch(out.shape().begin(), out.shape().end() - 2);
  Products sizes{element_count(batch), out.shape()[out.rank() - 2], out.shape().back(),
                 a.shape()[a.rank() - (transpose_a ? 2 : 1)]};
  if (out.size() == 0) return;
  // With one B for the whole batch, the rows of all the As form one matrix and B is packed once.
  if (b.size() == sizes.k * sizes.n && !transpose_a) sizes.m *= std::exchange(sizes.count, 1);

  dispatch(out.dtype(), [&]<class T>(T) {
    std::vector<Matrix<T>> right;
    for (int64_t product = 0; product < sizes.count; ++product)
      right.push_back(matrix_of<T>(b, transpose_b, batch, product));
    gemm<T>(
        sizes, [&](int64_t product) { return matrix_of<T>(a, transpose_a, batch, product); },
        [&](int64_t product, const Panel<T>& panel) { panel.copy_from(right[product]); }, out.mutable_data<T>());
  });
}

}  // namespace transom::kernels
