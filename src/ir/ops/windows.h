#pragma once

#include "ir/graph.h"

// Ops on [batch, channels, spatial...], with one to three spatial axes and an attribute entry for each.
namespace transom {

/// (x, weight[, bias]), with the weight as [out channels, channels / groups, kernel...]. Padding is zeros.
struct Conv {
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;
  int64_t groups = 1;
  TRANSOM_OP("conv", strides, dilations, pad_before, pad_after, groups);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// (x, weight[, bias]), with the weight as [channels, out channels / groups, kernel...]. Padding is cut from the
/// result, so a negative `pad_after` extends it.
struct ConvTranspose {
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;
  int64_t groups = 1;
  TRANSOM_OP("conv_transpose", strides, dilations, pad_before, pad_after, groups);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

enum class PoolFn : uint8_t {
  max,
  average,         ///< over the whole window, with padding as zeros
  average_inside,  ///< over the part of the window that is not padding
};

struct Pool {
  PoolFn fn = PoolFn::max;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pad_before;
  Ints pad_after;
  TRANSOM_OP("pool_*", fn, kernel, strides, dilations, pad_before, pad_after);
  Shape result_shape(TypeRule& rule, const Type& x) const;
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

/// Enlarges the last two axes of a rank-4 tensor by whole factors: by repetition, or else by linear interpolation
/// between pixel centres or between the corner pixels.
struct Upsample {
  Ints factors;
  bool linear = false;
  bool align_corners = false;
  TRANSOM_OP("upsample", factors, linear, align_corners);
  std::optional<Values> decompose(Builder& b, const Values& in) const;
};

template <>
std::span<const std::string_view> enum_names<PoolFn>();

}  // namespace transom
