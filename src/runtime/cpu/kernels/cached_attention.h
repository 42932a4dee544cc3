#pragma once

#include "tensor/tensor.h"

namespace transom::kernels::fast {

/// An attention whose sizes change with every token, and which so runs without a plan. All is float32 or float16.
struct CacheReading {
  /// [heads..., queries, width]
  const Tensor& queries;
  /// [groups..., room, width], where each group serves as many neighbouring heads.
  const Tensor& keys;
  const Tensor& values;
  /// It broadcasts to [heads..., queries, length], and may be null.
  const Tensor* bias;
  /// How many of the positions count.
  int64_t length;
  float scale;
  /// Whether weights that are not numbers, as those of a query that sees nothing, become zeros.
  bool clears_nan;
};

/// [heads..., queries, width of the values], as float32.
Tensor attend_to_cache(const CacheReading& reading);

}  // namespace transom::kernels::fast
