#include "reference/kernels/window.h"

#include <algorithm>
#include <array>
#include <limits>

#include "reference/kernels/dispatch.h"
#include "reference/kernels/gemm.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels {
namespace {

using Triple = std::array<int64_t, 3>;

Triple last_three(std::span<const int64_t> values, int64_t filler) {
  Triple triple{filler, filler, filler};
  std::copy_backward(values.begin(), values.end(), triple.end());
  return triple;
}

/// Consecutive window positions, and the image elements that one tap of the window touches at them.
struct Stretch {
  int64_t position;
  int64_t offset;
  int64_t length;
};

/// How a window moves over an image. Everything is treated as three-dimensional.
class Geometry {
 public:
  Geometry(const Tensor& image, const Tensor& positions, const Window& window)
      : image_(last_three(std::span(image.shape()).subspan(2), 1)),
        positions_(last_three(std::span(positions.shape()).subspan(2), 1)),
        kernel_(last_three(window.kernel, 1)),
        strides_(last_three(window.strides, 1)),
        dilations_(last_three(window.dilations, 1)),
        pads_(last_three(window.pad_before, 0)) {}

  int64_t image_size() const { return element_count(image_); }
  int64_t position_count() const { return element_count(positions_); }
  int64_t tap_count() const { return element_count(kernel_); }
  /// The distance in the image between neighbours in a stretch.
  int64_t step() const { return strides_[2]; }

  /// The stretches, among the positions from `first` to `end`, where `tap` falls inside the image.
  std::vector<Stretch> stretches(int64_t tap, int64_t first, int64_t end) const {
    const Triple shift{tap / kernel_[2] / kernel_[1] * dilations_[0] - pads_[0],
                       tap / kernel_[2] % kernel_[1] * dilations_[1] - pads_[1],
                       tap % kernel_[2] * dilations_[2] - pads_[2]};
    const int64_t width = positions_[2];
    const int64_t leftmost = std::max<int64_t>(ceil_div(-shift[2], step()), 0);
    const int64_t rightmost = std::min(ceil_div(image_[2] - shift[2], step()), width);
    std::vector<Stretch> found;
    if (first >= end) return found;
    for (int64_t row = first / width; row * width < end; ++row) {
      const int64_t z = row / positions_[1] * strides_[0] + shift[0];
      const int64_t y = row % positions_[1] * strides_[1] + shift[1];
      const int64_t left = std::max(leftmost, first - row * width);
      const int64_t right = std::min(rightmost, end - row * width);
      if (z < 0 || z >= image_[0] || y < 0 || y >= image_[1] || left >= right) continue;
      found.push_back({row * width + left, (z * image_[1] + y) * image_[2] + left * step() + shift[2], right - left});
    }
    return found;
  }

  std::vector<std::vector<Stretch>> stretches_by_tap() const {
    std::vector<std::vector<Stretch>> all;
    for (int64_t tap = 0; tap < tap_count(); ++tap) all.push_back(stretches(tap, 0, position_count()));
    return all;
  }

 private:
  Triple image_;
  Triple positions_;
  Triple kernel_;
  Triple strides_;
  Triple dilations_;
  Triple pads_;
};

/// Fills a panel of the matrix whose rows are (channel, tap) and whose columns are window positions.
template <class T>
void pack_patches(const Geometry& geometry, const T* channels, const Panel<T>& panel) {
  const int64_t taps = geometry.tap_count();
  const int64_t plane = geometry.image_size();
  const int64_t step = geometry.step();
  std::fill_n(panel.data, panel.rows * panel.width, T{});
  for (int64_t first = 0; first < std::min(taps, panel.rows); ++first) {
    const int64_t row = panel.first_row + first;
    for (const Stretch& stretch :
         geometry.stretches(row % taps, panel.first_column, panel.first_column + panel.columns)) {
      const T* from = channels + row / taps * plane + stretch.offset;
      for (int64_t k = first; k < panel.rows; k += taps, from += plane) {
        T* to = panel.data + k * panel.width + stretch.position - panel.first_column;
        for (int64_t i = 0; i < stretch.length; ++i) to[i] = from[i * step];
      }
    }
  }
}

template <class T, class Combine>
void pool(const Tensor& x, const Geometry& geometry, T start, const Combine& combine, Tensor& out) {
  const auto taps = geometry.stretches_by_tap();
  const int64_t positions = geometry.position_count();
  parallel_for(x.shape()[0] * x.shape()[1], positions * geometry.tap_count(), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* from = x.data<T>() + plane * geometry.image_size();
      T* to = out.mutable_data<T>() + plane * positions;
      std::fill_n(to, positions, start);
      for (const auto& stretches : taps) {
        for (const auto& [position, offset, length] : stretches) {
          for (int64_t i = 0; i < length; ++i)
            to[position + i] = combine(to[position + i], from[offset + i * geometry.step()]);
        }
      }
    }
  });
}

}  // namespace

void conv(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups, Tensor& out) {
  const Geometry geometry(x, out, window);
  const int64_t channels = weight.shape()[1];
  const Products sizes{x.shape()[0] * groups, weight.shape()[0] / groups, geometry.position_count(),
                       channels * geometry.tap_count()};
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const auto filters = [&](int64_t product) {
      return Matrix<T>{weight.data<T>() + product % groups * sizes.m * sizes.k, sizes.k, 1};
    };
    const auto patches = [&](int64_t product, const Panel<T>& panel) {
      pack_patches(geometry, x.data<T>() + product * channels * geometry.image_size(), panel);
    };
    gemm<T>(sizes, filters, patches, out.mutable_data<T>());
  });
}

void conv_transpose(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups, Tensor& out) {
  // One product gives what each position adds at each tap; the taps are then summed into the image.
  const Geometry geometry(out, x, window);
  const auto taps = geometry.stretches_by_tap();
  const Products sizes{groups, weight.shape()[1] * geometry.tap_count(), geometry.position_count(),
                       weight.shape()[0] / groups};
  const int64_t channels = out.shape()[1];
  Tensor shares(x.dtype(), {groups, sizes.m, sizes.n});
  dispatch_float(x.dtype(), [&]<class T>(T) {
    std::fill_n(out.mutable_data<T>(), out.size(), T{});
    for (int64_t item = 0; item < x.shape()[0]; ++item) {
      const auto filters = [&](int64_t group) {
        return Matrix<T>{weight.data<T>() + group * sizes.k * sizes.m, 1, sizes.m};
      };
      const auto inputs = [&](int64_t group, const Panel<T>& panel) {
        panel.copy_from({x.data<T>() + (item * groups + group) * sizes.k * sizes.n, sizes.n, 1});
      };
      gemm<T>(sizes, filters, inputs, shares.mutable_data<T>());
      parallel_for(channels, sizes.n * geometry.tap_count(), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin * std::ssize(taps); row < end * std::ssize(taps); ++row) {
          const T* from = shares.data<T>() + row * sizes.n;
          T* to = out.mutable_data<T>() + (item * channels + row / std::ssize(taps)) * geometry.image_size();
          for (const auto& [position, offset, length] : taps[row % taps.size()]) {
            for (int64_t i = 0; i < length; ++i) to[offset + i * geometry.step()] += from[position + i];
          }
        }
      });
    }
  });
}

void max_pool(const Tensor& x, const Window& window, Tensor& out) {
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const auto greater = [](T a, T b) { return greater_of(a, b); };
    pool(x, Geometry(x, out, window), -std::numeric_limits<T>::infinity(), greater, out);
  });
}

void average_pool(const Tensor& x, const Window& window, bool count_padding, Tensor& out) {
  const Geometry geometry(x, out, window);
  Ints counts(geometry.position_count(), count_padding ? geometry.tap_count() : 0);
  for (int64_t tap = 0; !count_padding && tap < geometry.tap_count(); ++tap) {
    for (const Stretch& stretch : geometry.stretches(tap, 0, geometry.position_count())) {
      for (int64_t i = 0; i < stretch.length; ++i) ++counts[stretch.position + i];
    }
  }
  dispatch_float(x.dtype(), [&]<class T>(T) {
    pool(x, geometry, T{}, std::plus<T>(), out);
    for (T* plane = out.mutable_data<T>(); plane != out.data<T>() + out.size(); plane += counts.size()) {
      for (size_t i = 0; i < counts.size(); ++i) plane[i] /= static_cast<T>(counts[i]);
    }
  });
}

}  // namespace transom::kernels
