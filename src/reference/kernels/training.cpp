#include "reference/kernels/training.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reference/kernels/dispatch.h"
#include "support/parallel.h"

namespace transom::kernels {
namespace {

/// The output of the SplitMix64 generator after `count` steps from `state`, which needs none of the earlier ones.
uint64_t split_mix(uint64_t state, uint64_t count) {
  uint64_t bits = state + count * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// For each position of a window, in row-major order, the offsets of the elements that it covers in one channel.
std::vector<Ints> covered_offsets(const Ints& image, const Ints& positions, const Window& window) {
  std::vector<Ints> windows{{0}};
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const int64_t size = image[axis + 2];
    std::vector<Ints> extended;
    for (const Ints& outer : windows) {
      for (int64_t position = 0; position < positions[axis + 2]; ++position) {
        Ints& offsets = extended.emplace_back();
        offsets.reserve(outer.size() * window.kernel[axis]);
        for (const int64_t offset : outer) {
          for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
            const int64_t at = position * window.strides[axis] + tap * window.dilations[axis] - window.pad_before[axis];
            if (at >= 0 && at < size) offsets.push_back(offset * size + at);
          }
        }
      }
    }
    windows = std::move(extended);
  }
  return windows;
}

/// Clears `out`, and calls `share(start of the channel, offsets, gradient)` for each window that covers anything.
template <class T, class Share>
void for_each_window(const Tensor& gradient, const Window& window, Tensor& out, const Share& share) {
  const std::vector<Ints> windows = covered_offsets(out.shape(), gradient.shape(), window);
  const AxisSplit planes(out.shape(), 0, 1);
  parallel_for(planes.length, std::ssize(windows) * element_count(window.kernel), [&](int64_t begin, int64_t end) {
    const T* from = gradient.data<T>() + begin * windows.size();
    for (int64_t start = begin * planes.inner; start < end * planes.inner; start += planes.inner) {
      std::fill_n(out.mutable_data<T>() + start, planes.inner, T{});
      for (const Ints& offsets : windows) {
        if (!offsets.empty()) share(start, offsets, *from);
        ++from;
      }
    }
  });
}

}  // namespace

void uniform(uint64_t key, uint64_t stream, Tensor& out) {
  const uint64_t state = split_mix(split_mix(key, 1), stream);
  auto* numbers = out.mutable_data<float>();
  parallel_for(out.size(), 8, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      numbers[i] = static_cast<float>(static_cast<int32_t>(split_mix(state, i) >> 40)) * 0x1p-24F;
  });
}

void normal(uint64_t key, uint64_t stream, Tensor& out) {
  const uint64_t state = split_mix(split_mix(key, 2), stream);
  auto* numbers = out.mutable_data<float>();
  parallel_for(out.size(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      // The Box-Muller transform, of the two halves of the bits.
      const uint64_t bits = split_mix(state, i);
      const double radius = std::sqrt(-2 * std::log((static_cast<double>(bits >> 32) + 0.5) * 0x1p-32));
      const double turns = static_cast<double>(static_cast<uint32_t>(bits)) * 0x1p-32;
      numbers[i] = static_cast<float>(radius * std::cos(2 * std::numbers::pi * turns));
    }
  });
}

void max_pool_gradient(const Tensor& x, const Tensor& gradient, const Window& window, Tensor& out) {
  dispatch_float(x.dtype(), [&]<class T>(T) {
    for_each_window<T>(gradient, window, out, [&](int64_t start, const Ints& offsets, T amount) {
      const T* image = x.data<T>() + start;
      int64_t best = offsets[0];
      T greatest = image[best];
      for (const int64_t offset : offsets) {
        const bool wins = image[offset] > greatest;
        best = wins ? offset : best;
        greatest = wins ? image[offset] : greatest;
      }
      out.mutable_data<T>()[start + best] += amount;
    });
  });
}

void average_pool_gradient(const Tensor& gradient, const Window& window, bool count_padding, Tensor& out) {
  const int64_t taps = element_count(window.kernel);
  dispatch_float(gradient.dtype(), [&]<class T>(T) {
    for_each_window<T>(gradient, window, out, [&](int64_t start, const Ints& offsets, T amount) {
      const T share = amount / static_cast<T>(count_padding ? taps : std::ssize(offsets));
      for (const int64_t offset : offsets) out.mutable_data<T>()[start + offset] += share;
    });
  });
}

}  // namespace transom::kernels
