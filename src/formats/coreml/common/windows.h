#pragma once

#include "ir/builder.h"

// Convolution, pooling and norms of [batch, channels, spatial...], with Core ML's conventions.
namespace transom::coreml {

enum class Padding : uint8_t {
  given,
  same,        ///< enough for a position every stride, with the odd element at the end
  same_lower,  ///< the same, with the odd element at the start
  ceil,        ///< given, and the last window of a pooling may hang over the end
};

/// Each list has an entry for each spatial axis, and `pads` a pair.
struct Window {
  Padding padding = Padding::given;
  Ints pads;
  Ints strides;
  Ints dilations;
};

/// The operands are those of `Conv` and `ConvTranspose`. `sizes` are the result's spatial ones, or empty.
Value convolved(Builder& b, Values operands, const Window& window, int64_t groups);
Value deconvolved(Builder& b, const Values& operands, const Window& window, int64_t groups, const Ints& sizes);

Value pooled(Builder& b, PoolFn fn, Value x, const Ints& kernel, const Window& window);
Value l2_pooled(Builder& b, Value x, const Ints& kernel, const Window& window);

/// x / (k + alpha * the mean square of `size` neighbouring channels)^beta
Value response_normalized(Builder& b, Value x, int64_t size, double alpha, double beta, double k);
/// Over the last three axes.
Value l2_normalized(Builder& b, Value x, double epsilon);

}  // namespace transom::coreml
