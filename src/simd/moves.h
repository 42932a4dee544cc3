#pragma once

#include <span>

#include "simd/tiles.h"
#include "tensor/dtype.h"

namespace transom::kernels::simd {

/// Elements of float32, float16, uint8 or bool, to be read as floats.
struct Elements {
  const std::byte* data;
  DType dtype = DType::f32;

  static Elements of(const float* floats) { return {reinterpret_cast<const std::byte*>(floats)}; }
  Elements operator+(int64_t count) const {
    return {data + count * (dtype == DType::f32 ? 4 : dtype == DType::f16 ? 2 : 1), dtype};
  }
};

void read_floats(Elements from, int64_t stride, int64_t count, float* to);
/// Of whole numbers from 0 to 255.
void write_bytes(const float* from, int64_t count, uint8_t* to);

/// Copies `count` elements from `first` on of each row, to places `pitch` apart.
void gather_rows(std::span<const float* const> rows, int64_t first, int64_t count, float* to, int64_t pitch);

/// to[j * to_stride + i] = from[i * from_stride + j]
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride);

/// A part of a right operand. Its element (s, d, c) is at `segments[s] + d * depth_stride + c * column_stride`.
struct Slab {
  Elements elements;
  std::span<const int64_t> segments;
  int64_t depth;
  int64_t depth_stride;
  int64_t columns;
  int64_t column_stride;

  /// How many elements lie from a column's first to its last. There is a segment.
  int64_t reach() const;
  /// Whether a column is read faster than a row.
  bool has_compact_columns() const;
};

/// The memory of a slab, or none if it is scattered.
Runs runs_of(const Slab& slab);

/// Writes [segment][depth][columns, filled up to whole vectors with zeros].
void pack_panel(const Slab& slab, float* panel);

}  // namespace transom::kernels::simd
