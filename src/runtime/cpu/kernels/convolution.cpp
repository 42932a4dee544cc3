#include "runtime/cpu/kernels/convolution.h"

#include <algorithm>
#include <numeric>

#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// A row for each window, and a segment for each tap.
class Convolution final : public Product {
 public:
  Convolution(Windows windows, const View& filters)
      : Product({.items = filters.shape[0],
                 .rows = windows.count(),
                 .columns = filters.shape[1],
                 .segments = windows.taps(),
                 .depth = filters.shape[2],
                 .shares_rows = true}),
        windows_(std::move(windows)),
        filters_(filters),
        taps_(tap_offsets(filters)) {}

 private:
  void locate(const Memory& memory, int64_t group, Extent rows, const float** table, int64_t* starts) const override {
    windows_.locate(memory, group * sizes().depth, rows, table);
    windows_.locate_results(rows, starts);
  }

  simd::Slab slab(const Memory& memory, int64_t group, Extent depth, Extent columns) const {
    const Ints& strides = filters_.strides;
    const int64_t first = group * strides[0] + columns.first * strides[1] + depth.first * strides[2];
    return {memory.elements(filters_) + first, taps_, depth.count, strides[2], columns.count, strides[1]};
  }

  void pack_panel(const Memory& memory, int64_t group, Extent depth, Extent columns, float* panel) const override {
    simd::pack_panel(slab(memory, group, depth, columns), panel);
  }

  simd::Runs panel_source(const Memory& memory, int64_t group, Extent depth, Extent columns) const override {
    return simd::runs_of(slab(memory, group, depth, columns));
  }

  const float* padding() const override { return windows_.outside(); }

  Windows windows_;
  View filters_;
  Ints taps_;
};

/// A row for each result channel, a column for each tap and image channel, and a step in depth for each window.
class FilterGradient final : public Product {
 public:
  FilterGradient(Windows windows, const View& gradient, const View& filters)
      : Product({.items = filters.shape[0],
                 .rows = filters.shape[1],
                 .columns = windows.taps() * filters.shape[2],
                 .segments = 1,
                 .depth = windows.count(),
                 .left_stride = gradient.shape[1],
                 .inflates = true}),
        windows_(std::move(windows)),
        gradient_(gradient),
        channels_(filters.shape[2]) {}

 private:
  void locate(const Memory& memory, int64_t group, Extent rows, const float** table, int64_t* starts) const override {
    for (int64_t i = 0, row = group * sizes().rows + rows.first; i < rows.count; ++i, ++row) {
      table[i] = memory.floats(gradient_) + row;
      starts[i] = row * sizes().columns;
    }
  }

  void pack_panel(const Memory& memory, int64_t group, Extent depth, Extent columns, float* panel) const override {
    const Scratch<const float*> pixels(depth.count);
    const int64_t width = simd::whole_vectors(columns.count);
    if (width > columns.count) std::fill_n(panel, depth.count * width, 0.0F);
    for (int64_t column = columns.first, count = 0; column < columns.end(); column += count) {
      const int64_t channel = column % channels_;
      count = std::min(channels_ - channel, columns.end() - column);
      windows_.locate(memory, group * channels_, depth, {column / channels_, 1}, pixels.data());
      simd::gather_rows({pixels.data(), static_cast<size_t>(depth.count)}, channel, count,
                        panel + column - columns.first, width);
    }
  }

  Windows windows_;
  Place gradient_;
  int64_t channels_;
};

/// The results of a transposed convolution whose positions leave one remainder, as an ordinary convolution.
struct Phase {
  View filters;
  Window window;
  View result;

  /// Result `remainder + stride * i` takes tap `t` of pixel `i + (remainder + padding - t * dilation) / stride`,
  /// wherever that is whole.
  void narrow(size_t axis, int64_t remainder) {
    const int64_t stride = window.strides[axis];
    const int64_t dilation = window.dilations[axis];
    const int64_t shift = remainder + window.pad_before[axis];
    const int64_t step = stride / std::gcd(stride, dilation);
    int64_t last = window.kernel[axis] - 1;
    while (last >= 0 && (shift - last * dilation) % stride != 0) --last;
    window.kernel[axis] = last < 0 ? 0 : last / step + 1;
    window.strides[axis] = 1;
    window.dilations[axis] = step * dilation / stride;
    window.pad_before[axis] = (last * dilation - shift) / stride;
    filters = filters.sliced(axis + 3, std::max<int64_t>(last, 0), window.kernel[axis], -step);
    result = result.sliced(axis + 2, remainder, ceil_div(result.shape[axis + 2] - remainder, stride), stride);
  }
};

}  // namespace

std::unique_ptr<Layer> convolution(const Image& image, const View& filters, const Window& window, const View& result) {
  return layer_of(std::make_unique<Convolution>(Windows(image, window, result), filters), result.buffer,
                  result.shape[1]);
}

std::unique_ptr<Layer> transposed_convolution(const Image& image, const View& filters, const Window& window,
                                              const View& result) {
  std::vector<Phase> phases{{filters, window, result}};
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    std::vector<Phase> finer;
    for (const Phase& phase : phases) {
      for (int64_t remainder = 0; remainder < std::min(window.strides[axis], result.shape[axis + 2]); ++remainder)
        finer.emplace_back(phase).narrow(axis, remainder);
    }
    phases = std::move(finer);
  }
  std::vector<std::shared_ptr<const Product>> products;
  for (const Phase& phase : phases)
    products.push_back(std::make_unique<Convolution>(Windows(image, phase.window, phase.result), phase.filters));
  return layer_of(std::move(products), result.buffer, result.shape[1]);
}

std::unique_ptr<Layer> filter_gradient(const Image& image, const View& gradient, const Window& window,
                                       const View& filters) {
  auto product = std::make_unique<FilterGradient>(Windows(image, window, gradient), gradient, filters);
  const int64_t row_length = product->sizes().columns;
  return layer_of(std::move(product), filters.buffer, row_length);
}

}  // namespace transom::kernels::fast
