#include "runtime/cpu/kernels/channelwise.h"

#include <algorithm>

#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// Combines the pixels of each window, a block of windows at a time.
class Channelwise : public Layer {
 public:
  Channelwise(simd::Combination how, Windows windows, std::optional<View> filters, const View& result)
      : Layer(result.buffer, result.shape[1]),
        how_(how),
        windows_(std::move(windows)),
        filters_(std::move(filters)),
        taps_(filters_ ? tap_offsets(*filters_) : Ints()),
        pixels_(result.size() / row_length_),
        // Few enough that their table and their results stay in the first-level cache.
        block_(simd::kTileRows * std::clamp<int64_t>(std::min(512 / windows_.taps(), 1024 / row_length_), 2, 32)) {}

  int64_t packed_size() const final { return std::ssize(taps_) * simd::whole_vectors(row_length_); }

  void pack(const Memory& memory, float* packed) const final {
    if (filters_)
      simd::pack_panel({memory.elements(*filters_), taps_, 1, 1, row_length_, filters_->strides[0]}, packed);
  }

  void run(const Memory& memory) const final {
    const int64_t cost =
        block_ * std::max<int64_t>(windows_.taps(), std::ssize(taps_)) * (row_length_ / simd::kMostLanes + 2);
    with_packed(memory, [&](const float* weights) {
      parallel_for(ceil_div(pixels_, block_), cost, [&](int64_t begin, int64_t end) {
        const Scratch<int64_t> starts(block_);
        for (int64_t index = begin; index < end; ++index) {
          const Extent rows = Extent::piece(index, block_, pixels_);
          for (int64_t i = 0; i < rows.count; ++i) starts[i] = (rows.first + i) * row_length_;
          combine(memory, rows, weights, {memory.floats(result_), starts.data(), 0, row_length_});
          epilogue_.rest.run(memory, {starts.data(), static_cast<size_t>(rows.count)}, 0, row_length_);
        }
      });
    });
  }

 protected:
  virtual void combine(const Memory& memory, Extent rows, const float* weights, const simd::Patch& patch) const {
    const Scratch<const float*> table(windows_.taps() * rows.count);
    windows_.locate(memory, 0, rows, table.data());
    simd::combine_segments(how_, {table.data(), rows.count, windows_.taps()}, weights, patch, epilogue_.finish(memory));
  }

  simd::Combination how_;
  Windows windows_;
  std::optional<View> filters_;
  Ints taps_;
  int64_t pixels_;
  int64_t block_;
};

/// A block is a line of the result, and the windows are one pixel wide: one for each pixel of the padded line.
class SlidingFilter final : public Channelwise {
 public:
  SlidingFilter(const simd::Sliding& sliding, Windows columns, const View& filters, const View& result)
      : Channelwise(simd::Combination::weighted_sum, std::move(columns), filters, result), sliding_(sliding) {
    block_ = sliding.count;
  }

 private:
  void combine(const Memory& memory, Extent rows, const float* weights, const simd::Patch& patch) const override {
    const int64_t width = sliding_.pixels.count;
    const Scratch<const float*> table(windows_.taps() * width);
    windows_.locate(memory, 0, {rows.first / block_ * width, width}, table.data());
    simd::Sliding sliding = sliding_;
    sliding.pixels = {table.data(), width, windows_.taps()};
    simd::slide_filter(sliding, weights, patch, epilogue_.finish(memory));
  }

  simd::Sliding sliding_;
};

/// Sums pieces of the windows in parallel, and then joins them. The pieces do not depend on the threads.
class DepthwiseFilterGradient final : public Kernel {
 public:
  DepthwiseFilterGradient(Windows windows, const View& gradient, const Place& filters)
      : windows_(std::move(windows)), gradient_(gradient), filters_(filters), channels_(gradient.shape[1]) {}

  void run(const Memory& memory) const override {
    constexpr int64_t kMostPieces = 16;
    constexpr int64_t kBlock = 32;
    const int64_t blocks = ceil_div(windows_.count(), kBlock);
    const int64_t pieces = std::min(blocks, kMostPieces);
    const int64_t taps = windows_.taps();
    const int64_t size = taps * channels_;
    const Scratch<float> sums(pieces * size);
    parallel_for(pieces, windows_.count() / pieces * size / 4, [&](int64_t begin, int64_t end) {
      const Scratch<const float*> table(taps * kBlock);
      for (int64_t piece = begin; piece < end; ++piece) {
        std::fill_n(&sums[piece * size], size, 0.0F);
        for (int64_t block = blocks * piece / pieces; block < blocks * (piece + 1) / pieces; ++block) {
          const Extent rows = Extent::piece(block, kBlock, windows_.count());
          windows_.locate(memory, 0, rows, table.data());
          simd::correlate_segments({table.data(), rows.count, taps}, memory.floats(gradient_) + rows.first * channels_,
                                   channels_, &sums[piece * size]);
        }
      }
    });
    for (int64_t piece = 1; piece < pieces; ++piece)
      std::transform(sums.data(), sums.data() + size, &sums[piece * size], sums.data(), std::plus());
    simd::transpose(sums.data(), channels_, taps, channels_, memory.floats(filters_), taps);
  }

 private:
  Windows windows_;
  Place gradient_;
  Place filters_;
  int64_t channels_;
};

class MaxPoolingGradient final : public Kernel {
 public:
  MaxPoolingGradient(const View& x, const View& gradient, const Window& window, const View& result)
      : windows_(Image(x), window, gradient, -std::numeric_limits<float>::infinity()),
        x_(x),
        gradient_(gradient),
        result_(result) {}

  /// Windows overlap, so one thread does a whole image.
  void run(const Memory& memory) const override {
    constexpr int64_t kBlock = 64;
    const int64_t image_size = x_.size() / x_.shape[0];
    const int64_t count = windows_.count() / x_.shape[0];
    const int64_t channels = x_.shape[1];
    parallel_for(x_.shape[0], image_size, [&](int64_t begin, int64_t end) {
      const Scratch<const float*> table(windows_.taps() * kBlock);
      for (int64_t item = begin; item < end; ++item) {
        std::fill_n(memory.floats(result_) + item * image_size, image_size, 0.0F);
        for (int64_t first = item * count; first < (item + 1) * count; first += kBlock) {
          const Extent rows{first, std::min(kBlock, (item + 1) * count - first)};
          windows_.locate(memory, 0, rows, table.data());
          simd::route_to_maxima({table.data(), rows.count, windows_.taps()}, memory.floats(x_), windows_.outside(),
                                memory.floats(gradient_) + first * channels, channels, memory.floats(result_));
        }
      }
    });
  }

 private:
  Windows windows_;
  View x_;
  Place gradient_;
  Place result_;
};

}  // namespace

std::unique_ptr<Layer> depthwise_convolution(const Image& image, const View& filters, const Window& window,
                                             const View& result) {
  simd::Sliding sliding{{}, window.kernel.back(), window.strides.back(), result.shape.back()};
  if (!sliding.has_kernel() || window.dilations.back() != 1 || result.rank() < 4)
    return std::make_unique<Channelwise>(simd::Combination::weighted_sum, Windows(image, window, result), filters,
                                         result);
  Window column = window;
  column.kernel.back() = column.strides.back() = 1;
  View columns = result;
  columns.shape.back() = sliding.pixels.count = (sliding.count - 1) * sliding.stride + sliding.taps;
  return std::make_unique<SlidingFilter>(sliding, Windows(image, column, columns), filters, result);
}

std::unique_ptr<Kernel> depthwise_filter_gradient(const Image& image, const View& gradient, const Window& window,
                                                  const Place& filters) {
  return std::make_unique<DepthwiseFilterGradient>(Windows(image, window, gradient), gradient, filters);
}

std::unique_ptr<Layer> pooling(simd::Combination how, const Image& image, const Window& window, const View& result) {
  const float outside = how == simd::Combination::max ? -std::numeric_limits<float>::infinity() : 0;
  return std::make_unique<Channelwise>(how, Windows(image, window, result, outside), std::nullopt, result);
}

std::unique_ptr<Kernel> max_pooling_gradient(const View& x, const View& gradient, const Window& window,
                                             const View& result) {
  return std::make_unique<MaxPoolingGradient>(x, gradient, window, result);
}

}  // namespace transom::kernels::fast
