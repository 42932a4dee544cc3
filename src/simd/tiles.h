#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

// The functions in this folder work on float32, on one thread, with the best instruction set that the CPU has.
namespace transom::kernels::simd {

constexpr int64_t kMostLanes = 16;
constexpr int64_t kTileRows = 6;

int64_t lane_count();
/// How many columns a tile has: a few vectors.
int64_t panel_width();
/// `count`, rounded up to whole vectors.
inline int64_t whole_vectors(int64_t count) { return (count + lane_count() - 1) / lane_count() * lane_count(); }

struct Line {
  float slope;
  float offset;
};

/// What is done to a sum before it leaves its register: clamp(sum * scale + shift + residual, low, high).
struct Finish {
  const float* scale = nullptr;     ///< by column
  const float* shift = nullptr;     ///< by column
  const float* residual = nullptr;  ///< laid out like the result
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// If set, what is clamped is the sum times a slope plus an offset, and that multiplies the sum: a hard swish.
  std::optional<Line> gate;
};

/// The rows of a left operand, read where they lie. A row comes in segments: for a convolution, one for each tap.
struct Rows {
  const float* const* table;  ///< [segment][row]
  int64_t count;
  int64_t segments = 1;
};

/// Some rows and columns of a result.
struct Patch {
  float* result;
  const int64_t* starts;  ///< where each row begins in the result
  int64_t first_column;
  int64_t columns;
};

/// Equally long runs of bytes, at equal distances.
struct Runs {
  const std::byte* first = nullptr;
  int64_t count = 0;
  int64_t length = 0;
  int64_t stride = 0;
};

/// Rows times one panel of the right operand.
struct Strip {
  Rows rows;
  int64_t first;  ///< where in each segment to begin
  int64_t depth;  ///< how many of each segment's elements to take
  int64_t stride = 1;
  const float* panel;              ///< [segment][depth][columns, in whole vectors]
  const float* ahead = nullptr;    ///< as many floats as the panel has, which will be needed next
  bool accumulates = false;        ///< whether the patch holds earlier sums to add to
  const float* padding = nullptr;  ///< a segment of zeros, which a tile skips where all its rows have it
  Runs source_ahead{};             ///< what the next panel will be packed from
};

void multiply_strip(const Strip& strip, const Patch& patch, const Finish& finish);

/// Does nothing but independent multiply-adds, for measuring their peak rate, and returns how many it did.
int64_t repeat_multiply_adds(int64_t rounds);

}  // namespace transom::kernels::simd
