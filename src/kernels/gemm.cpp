#include "kernels/gemm.h"

#include <algorithm>

#include "base/checked.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "kernels/dispatch.h"
#include "kernels/gemm_tile.h"

namespace transom::kernels {
namespace {

// A packed block of B is 192 KB of floats, which stays in the second-level cache.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 192;

template <class T>
int64_t panel_width() {
  return std::is_same_v<T, float> ? float_panel_width() : kWidestPanel;
}

template <class T>
void multiply_tile(const Tile<T>& tile) {
  using Sum = Accumulator<T>;
  for (int64_t i = 0; i < tile.rows; ++i) {
    T* c = tile.c + i * tile.c_row_stride;
    Sum sums[kWidestPanel] = {};
    for (int64_t k = 0; k < tile.depth; ++k) {
      const Sum factor(tile.a[i * tile.a_row_stride + k * tile.a_depth_stride]);
      for (int64_t j = 0; j < tile.columns; ++j) sums[j] += factor * Sum(tile.panel[k * kWidestPanel + j]);
    }
    for (int64_t j = 0; j < tile.columns; ++j) c[j] = static_cast<T>(tile.accumulate ? sums[j] + Sum(c[j]) : sums[j]);
  }
}

void multiply_tile(const Tile<float>& tile) { multiply_float_tile(tile); }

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
                    FunctionRef<void(int64_t, const Panel<T>&)> pack_b, T* packed, T* c) {
  const int64_t width = panel_width<T>();
  for (int64_t k = 0; k < sizes.k; k += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, sizes.k - k);
    const auto panel_at = [&](int64_t j) { return packed + (j - block.first_column) * depth; };
    for (int64_t j = block.first_column; j < block.end_column; j += width) {
      const int64_t columns = std::min(width, block.end_column - j);
      // Unused lanes are multiplied too, and stale subnormals there would be slow.
      if (columns < width) std::fill_n(panel_at(j), depth * width, T{});
      pack_b(block.product, {k, depth, j, columns, width, panel_at(j)});
    }
    for (int64_t i = block.first_row; i < block.end_row; i += kTileRows) {
      for (int64_t j = block.first_column; j < block.end_column; j += width) {
        multiply_tile(Tile<T>{a.data + i * a.row_stride + k * a.column_stride, a.row_stride, a.column_stride,
                              panel_at(j), c + i * sizes.n + j, sizes.n, std::min(kTileRows, block.end_row - i),
                              std::min(width, block.end_column - j), depth, k > 0});
      }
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
    std::vector<T> packed(std::min(kBlockDepth, sizes.k) * columns);
    for (int64_t job = begin; job < end; ++job) {
      const int64_t i = job % row_blocks * rows;
      const int64_t j = job / row_blocks % column_blocks * columns;
      const int64_t product = job / row_blocks / column_blocks;
      const Block block{product, i, std::min(i + rows, sizes.m), j, std::min(j + columns, sizes.n)};
      multiply_block(sizes, block, a(product), pack_b, packed.data(), c + product * sizes.m * sizes.n);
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
