#pragma once

#include "runtime/cpu/kernels/windows.h"
#include "simd/channelwise.h"

// Sliding windows in which channels do not meet. Operands are as in convolution.h.
namespace transom::kernels::fast {

/// With a group for each channel, and one filter in it.
std::unique_ptr<Layer> depthwise_convolution(const Image& image, const View& filters, const Window& window,
                                             const View& result);

/// As `filter_gradient`, for such a convolution. `filters` is dense as [channel, taps...].
std::unique_ptr<Kernel> depthwise_filter_gradient(const Image& image, const View& gradient, const Window& window,
                                                  const Place& filters);

/// The sum or the maximum of each window.
std::unique_ptr<Layer> pooling(simd::Combination how, const Image& image, const Window& window, const View& result);

/// Adds each element of `gradient` where the first greatest element of its window is in `x`. All three are dense with
/// the channels innermost.
std::unique_ptr<Kernel> max_pooling_gradient(const View& x, const View& gradient, const Window& window,
                                             const View& result);

}  // namespace transom::kernels::fast
