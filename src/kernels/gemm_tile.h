#pragma once

#include <cstdint>

namespace transom::kernels {

constexpr int64_t kTileRows = 6;
constexpr int64_t kWidestPanel = 32;

/// One step of a matrix product: `rows` rows of A times a packed panel of B, into C.
template <class T>
struct Tile {
  const T* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  const T* panel;  ///< depth x panel width, row-major
  T* c;
  int64_t c_row_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool accumulate;
};

/// The panel width, which is two vectors, and the tile function of the best instruction set that this CPU has.
int64_t float_panel_width();
void multiply_float_tile(const Tile<float>& tile);

}  // namespace transom::kernels
