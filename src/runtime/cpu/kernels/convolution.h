#pragma once

#include "runtime/cpu/kernels/windows.h"

// Results are [batch, channels, spatial...], and dense with the channels innermost.
// Filters are [groups, result channels of a group, image channels of a group, taps...], of float32 or float16.
namespace transom::kernels::fast {

std::unique_ptr<Layer> convolution(const Image& image, const View& filters, const Window& window, const View& result);

/// As one convolution for each phase of the stride, so that no zero is multiplied.
std::unique_ptr<Layer> transposed_convolution(const Image& image, const View& filters, const Window& window,
                                              const View& result);

/// Whether `winograd_convolution` can do this one, and would be faster.
bool suits_winograd(const View& filters, const Window& window, const View& result, bool packs_each_run);
/// Four times fewer multiplications, for rounding errors that are a few times greater.
std::unique_ptr<Layer> winograd_convolution(const Image& image, const View& filters, const Window& window,
                                            const View& result);

/// The gradient of the filters, given that of a convolution's result, which is dense with the channels innermost.
/// `filters` is dense in the order group, result channel, taps, image channel.
std::unique_ptr<Layer> filter_gradient(const Image& image, const View& gradient, const Window& window,
                                       const View& filters);

}  // namespace transom::kernels::fast
