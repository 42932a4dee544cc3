#pragma once

#include "ir/graph.h"

namespace transom {

/// (x, mean, variance, scale, shift), with one entry for each channel, which is axis 1.
struct BatchNorm {
  double epsilon = 0;
  TRANSOM_OP("batch_norm", epsilon);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x[, scale, shift]): standardizes over the axes from `axis` on. Scale and shift have the shape of those axes.
struct LayerNorm {
  int64_t axis = 0;
  double epsilon = 0;
  TRANSOM_OP("layer_norm", axis, epsilon);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// x / sqrt(mean(x²) + epsilon), with the mean over `axes`, which ascend.
struct RmsNorm {
  Ints axes;
  double epsilon = 0;
  TRANSOM_OP("rms_norm", axes, epsilon);
  /// In float16 it takes a form in which nothing overflows.
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// sqrt(sum(x²) + epsilon), or the same of the mean if it `averages`. `axes` ascend, and are kept.
struct VectorNorm {
  Ints axes;
  bool averages = false;
  double epsilon = 0;
  TRANSOM_OP("vector_norm", axes, averages, epsilon);
  /// In float16 it takes a form in which nothing overflows unless the result does.
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x, scale, shift): standardizes over the spatial axes. Scale and shift have one entry for each channel.
struct InstanceNorm {
  double epsilon = 0;
  TRANSOM_OP("instance_norm", epsilon);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// exp(x) scaled to sum to one along `axis`. A slice that is all -inf gives NaN.
struct Softmax {
  int64_t axis = 0;
  TRANSOM_OP("softmax", axis);
};

/// The mean and the biased variance over `axes`, which are kept.
struct Moments {
  Value mean;
  Value variance;
};
Moments moments(Builder& b, Value x, const Ints& axes);

}  // namespace transom
