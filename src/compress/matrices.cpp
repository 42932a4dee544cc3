#include "compress/matrices.h"

#include <algorithm>
#include <cmath>

#include "reference/kernels/gemm.h"
#include "support/parallel.h"
#include "tensor/strided.h"

namespace transom::compression {
namespace {

using kernels::Matrix;

void multiply(const Matrix<float>& a, const Matrix<float>& b, int64_t rows, int64_t columns, int64_t depth,
              float* result) {
  kernels::gemm<float>(
      {1, rows, columns, depth}, [&](int64_t /*product*/) { return a; },
      [&](int64_t /*product*/, const kernels::Panel<float>& panel) { panel.copy_from(b); }, result);
}

}  // namespace

void add_gram(const Tensor& x, std::vector<float>& gram) {
  constexpr int64_t kStrip = 128;
  const int64_t depth = x.shape()[0];
  const int64_t size = x.shape()[1];
  const Tensor turned = gather_strided(x, {size, depth}, {0, {1, size}});
  const int64_t strips = (size + kStrip - 1) / kStrip;
  parallel_for(strips, size * kStrip * depth / 16, [&](int64_t begin, int64_t end) {
    std::vector<float> product(size * kStrip);
    for (int64_t job = begin; job < end; ++job) {
      // Long and short strips take turns, which evens out the threads.
      const int64_t first = (job % 2 == 0 ? job / 2 : strips - 1 - job / 2) * kStrip;
      const int64_t width = std::min(kStrip, size - first);
      multiply({turned.data<float>() + first * depth, depth, 1}, {x.data<float>() + first, size, 1}, size - first,
               width, depth, product.data());
      for (int64_t row = first; row < size; ++row) {
        float* sums = &gram[row * size + first];
        std::transform(sums, sums + width, &product[(row - first) * width], sums, std::plus());
      }
    }
  });
}

bool factor_cholesky(std::vector<float>& matrix, int64_t size) {
  constexpr int64_t kPanel = 64;
  std::vector<float> known(size * kPanel);
  std::vector<float> corner(kPanel * kPanel);
  for (int64_t first = 0; first < size; first += kPanel) {
    const int64_t width = std::min(kPanel, size - first);
    float* top = &matrix[first * size];
    multiply({top, size, 1}, {top, 1, size}, size - first, width, first, known.data());
    // Solves a row against the first `count` columns of the panel's corner, which `corner` holds transposed.
    const auto eliminate = [&](int64_t row, int64_t count) {
      float* x = top + row * size + first;
      const int64_t length = std::min(row + 1, width);
      for (int64_t j = 0; j < length; ++j) x[j] -= known[row * width + j];
      for (int64_t j = 0; j < count; ++j) {
        const float factor = x[j] /= corner[j * kPanel + j];
        if (row < width) corner[j * kPanel + row] = factor;
        for (int64_t k = j + 1; k < length; ++k) x[k] -= factor * corner[j * kPanel + k];
      }
    };
    for (int64_t row = 0; row < width; ++row) {
      eliminate(row, row);
      float& pivot = top[row * size + first + row];
      if (!(pivot > 0) || std::isinf(pivot)) return false;
      corner[row * kPanel + row] = pivot = std::sqrt(pivot);
    }
    parallel_for(size - first - width, width * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) eliminate(width + row, width);
    });
  }
  return true;
}

}  // namespace transom::compression
