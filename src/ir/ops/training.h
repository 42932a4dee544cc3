#pragma once

#include "ir/ops/windows.h"

// Ops that only arise in training. No target has them, and a trained model is written without them.
namespace transom {

/// The model's weight of this number, before it is decided whether that is an input or a constant.
/// Like a parameter, it is not computed, and is not among `all_ops`.
struct Variable {
  /// Stands for the int64 scalar that all random draws of one step follow from.
  static constexpr int64_t kRandomKey = -1;

  int64_t number = 0;
  DType dtype = DType::f32;
  Shape shape;
  TRANSOM_OP("variable", number, dtype, shape);
};

/// (x[, carrier]): x, through which no gradient passes. With a carrier of the same type, the gradient goes there.
struct Detach {
  TRANSOM_OP("detach");
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// Its operand as a value of its own. The builder neither shares it with an equal one nor looks through it, so its
/// gradient is that of its own uses.
struct Watch {
  int64_t number = 0;
  TRANSOM_OP("watch", number);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (key): float32 numbers in [0, 1). Each is a function of the int64 key, the stream and its position alone.
struct Uniform {
  Shape shape;
  int64_t stream = 0;
  TRANSOM_OP("uniform", shape, stream);
};

/// The mean and the biased variance of each channel, which is axis 1, as two vectors.
struct BatchMoments {
  TRANSOM_OP("batch_moments");
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x, gradient of the result): the gradient of the weight of the `Conv` with these attributes. Nothing is conjugated.
struct ConvWeightGradient {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;
  int64_t groups = 1;
  TRANSOM_OP("conv_weight_gradient", kernel, strides, dilations, pad_before, pad_after, groups);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x, gradient of the result): the gradient of x in the `Pool` with these attributes. That of a maximum goes to the
/// first greatest element of its window.
struct PoolGradient {
  PoolFn fn = PoolFn::max;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;
  TRANSOM_OP("pool_gradient", fn, kernel, strides, dilations, pad_before, pad_after);
};

/// All axes of a tensor of this rank but that of the channels.
Ints axes_beside_channels(int64_t rank);

}  // namespace transom
