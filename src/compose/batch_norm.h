#pragma once

#include "ir/builder.h"

namespace transom::compose {

/// What a momentum is the share of, when a running statistic is blended with a batch's.
enum class MomentumOf : uint8_t {
  running,  ///< as in ONNX
  batch,    ///< as in PyTorch
};

/// A batch norm over axis 1. Its tensors have one element for each channel, in any shape and of any float type.
struct BatchNormLayer {
  Value scale;
  Value shift;
  /// Both are absent if the layer keeps no statistics.
  Value running_mean;
  Value running_variance;
  double epsilon = 0;
  /// A float scalar, needed only with running statistics.
  Value momentum;
  MomentumOf momentum_of = MomentumOf::running;
  /// Whether the running variance takes the batch's sum of squares over n - 1, as in PyTorch, and not over n.
  bool is_unbiased = false;
};

struct BatchNormResults {
  Value y;
  /// In the types that they came in. No gradient passes through them, and an empty batch leaves them as they are.
  Value running_mean;
  Value running_variance;
  /// What x was normalized by, as vectors of float32 or wider. The variance is biased.
  Value mean;
  Value variance;
};

/// The layer in training mode. If the model `is_evaluating`, it uses its running statistics and leaves them alone.
BatchNormResults batch_norm_in_training(Builder& b, Value x, const BatchNormLayer& layer);

}  // namespace transom::compose
