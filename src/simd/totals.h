#pragma once

#include <cstdint>

namespace transom::kernels::simd {

enum class Total : uint8_t {
  sum,
  max,
  min,
  moments,  ///< the sum of the distances from an origin, and that of their squares
};

/// A matrix whose columns are to be totalled.
struct Columns {
  const float* data;
  int64_t rows;
  int64_t row_stride;
  int64_t count;
  const float* origins;  ///< one for each column, for `moments`
};

/// Writes a total for each column, in double precision. `squares` is written for `moments` only.
void total_columns(Total total, const Columns& columns, double* totals, double* squares);

/// A layer norm of one line, whose moments are taken in double precision. `gains` and `shifts` may both be null.
void normalize_line(const float* x, int64_t count, double epsilon, const float* gains, const float* shifts, float* to);

}  // namespace transom::kernels::simd
