#pragma once

#include <cstddef>

#include "simd/tiles.h"

// Products whose right operand stays as small as it is stored, and is widened in registers.
namespace transom::kernels::simd {

/// How the panels of such an operand lie in memory. Each has `panel_width()` columns.
///
/// A panel of halves is [depth][column]. One of codes starts with a table of 16 floats for each vector of columns. Then
/// come its blocks, each with a scale for every column, perhaps a zero point too, and words of 32 bits as
/// [word][column]. A word holds the codes of neighbours in depth, from its low bits up. A weight is scale *
/// (table[code] - zero point), where a table for bytes goes on from its first entry in steps of one.
struct CompactFormat {
  enum class Kind : uint8_t { halves, bytes, nibbles };
  static constexpr int64_t kTableSize = 16;

  Kind kind = Kind::halves;
  /// The depth of a block, which is whole words.
  int64_t block = 0;
  bool has_half_scales = false;
  bool has_zero_points = false;
  /// Whether the tables go on in steps of one, and each weight over its scale is an int8.
  bool fits_bytes = false;

  int64_t codes_in_word() const { return kind == Kind::nibbles ? 8 : 4; }
  /// For each column.
  int64_t header_bytes() const { return (has_half_scales ? 2 : 4) + (has_zero_points ? 4 : 0); }
  int64_t block_bytes() const { return header_bytes() + block / codes_in_word() * 4; }
};

struct CompactPanel {
  const CompactFormat& format;
  const std::byte* data;
};

/// Writes a part of the panel as `pack_panel` would. `first` is a multiple of 8.
void widen_panel(const CompactPanel& panel, int64_t first, int64_t depth, int64_t columns, float* to);

/// With more rows, it pays to widen the panel first.
constexpr int64_t kMostCompactRows = 4;

/// A few rows, whose length `depth` is whole blocks, times the panel. This is limited by the speed of memory.
void multiply_compact(const Rows& rows, int64_t depth, const CompactPanel& panel, const Patch& patch,
                      const Finish& finish);

}  // namespace transom::kernels::simd
