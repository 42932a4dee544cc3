#include "simd/moves.h"

#include "simd/scratch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/moves.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

using ByteTag = hn::Rebind<uint8_t, Tag>;

HWY_INLINE void read_run(Elements from, int64_t stride, int64_t count, float* to) {
  const auto* floats = reinterpret_cast<const float*>(from.data);
  if (from.dtype == DType::u8 || from.dtype == DType::boolean) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(from.data);
    const float most = from.dtype == DType::boolean ? 1 : 255;
    int64_t done = 0;
    for (; stride == 1 && done + kLanes <= count; done += kLanes) {
      const Vector numbers = hn::ConvertTo(Tag(), hn::PromoteTo(IntegerTag(), hn::LoadU(ByteTag(), bytes + done)));
      store(hn::Min(numbers, splat(most)), to + done);
    }
    for (; done < count; ++done) to[done] = std::min<float>(bytes[done * stride], most);
  } else if (from.dtype == DType::f16) {
    const auto* halves = reinterpret_cast<const Half*>(from.data);
    int64_t done = 0;
    for (; stride == 1 && done + kLanes <= count; done += kLanes) store(load_halves(halves + done), to + done);
    for (; done < count; ++done) to[done] = static_cast<float>(halves[done * stride]);
  } else if (stride == 1) {
    for (int64_t i = 0; i < count; i += kLanes) store_first(load_first(floats + i, count - i), to + i, count - i);
  } else if (stride == 0) {
    const Vector repeated = splat(*floats);
    for (int64_t i = 0; i < count; i += kLanes) store_first(repeated, to + i, count - i);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = floats[i * stride];
  }
}

void read_floats(Elements from, int64_t stride, int64_t count, float* to) { read_run(from, stride, count, to); }

void write_bytes(const float* from, int64_t count, uint8_t* to) {
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes)
    hn::StoreU(hn::DemoteTo(ByteTag(), hn::ConvertTo(IntegerTag(), load(from + done))), ByteTag(), to + done);
  for (; done < count; ++done) to[done] = from[done] > 0 ? static_cast<uint8_t>(from[done]) : 0;
}

void gather_rows(std::span<const float* const> rows, int64_t first, int64_t count, float* to, int64_t pitch) {
  for (size_t i = 0; i < rows.size(); ++i) read_run(Elements::of(rows[i] + first), 1, count, to + i * pitch);
}

HWY_INLINE void transpose_each(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                               int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

HWY_INLINE void transpose_four(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  transpose_each(from, from_stride, 4, 4, to, to_stride);
#else
  const hn::FixedTag<float, 4> four;
  const auto a = hn::LoadU(four, from);
  const auto b = hn::LoadU(four, from + from_stride);
  const auto c = hn::LoadU(four, from + 2 * from_stride);
  const auto d = hn::LoadU(four, from + 3 * from_stride);
  const auto ac_low = hn::InterleaveLower(four, a, c);
  const auto bd_low = hn::InterleaveLower(four, b, d);
  const auto ac_high = hn::InterleaveUpper(four, a, c);
  const auto bd_high = hn::InterleaveUpper(four, b, d);
  hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, to);
  hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, to + to_stride);
  hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, to + 3 * to_stride);
#endif
}

void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  constexpr int64_t kBand = 16;  // rows that fill a cache line of the result
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      for (int64_t i = band; i < std::min(band + kBand, whole_rows); i += 4)
        transpose_four(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
    }
  }
  if (whole_columns < columns)
    transpose_each(from + whole_columns, from_stride, whole_rows, columns % 4, to + whole_columns * to_stride,
                   to_stride);
  if (whole_rows < rows)
    transpose_each(from + whole_rows * from_stride, from_stride, rows % 4, columns, to + whole_rows, to_stride);
}

/// Weights come from far away, in runs too short for the processor to see them coming.
HWY_INLINE void prefetch_run(Elements base, int64_t first, int64_t count) {
  const auto width = static_cast<uintptr_t>((base + 1).data - base.data);
  const uintptr_t start = reinterpret_cast<uintptr_t>(base.data) + first * width;
  for (uintptr_t at = start; at < start + count * width; at += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(at));
}

void pack_by_rows(const Slab& slab, int64_t lowest, int64_t width, float* panel) {
  constexpr int64_t kRowsAhead = 4;
  const bool rows_are_compact = slab.column_stride > 0 && slab.column_stride <= std::ssize(slab.segments) * 4;
  for (int64_t d = 0; d < slab.depth; ++d) {
    if (rows_are_compact)
      prefetch_run(slab.elements, lowest + (d + kRowsAhead) * slab.depth_stride, slab.columns * slab.column_stride);
    for (int64_t row = d; const int64_t segment : slab.segments) {
      read_run(slab.elements + (segment + d * slab.depth_stride), slab.column_stride, slab.columns,
               panel + row * width);
      row += slab.depth;
    }
  }
}

/// Writes the first `length` elements of each column as rows of `width`.
void transpose_columns(const Slab& slab, Elements first, int64_t length, int64_t width, float* to) {
  if (first.dtype == DType::f32)
    return transpose(reinterpret_cast<const float*>(first.data), slab.column_stride, slab.columns, length, to, width);
  const int64_t pitch = length + kMostLanes;
  const Scratch<float> widened(slab.columns * pitch);
  for (int64_t c = 0; c < slab.columns; ++c) read_run(first + c * slab.column_stride, 1, length, &widened[c * pitch]);
  transpose(widened.data(), pitch, slab.columns, length, to, width);
}

void pack_panel(const Slab& slab, float* panel) {
  const int64_t width = (slab.columns + kLanes - 1) / kLanes * kLanes;
  const int64_t rows = std::ssize(slab.segments) * slab.depth;
  if (rows == 0) return;
  for (int64_t row = 1; width > slab.columns && row <= rows; ++row) store(zeros(), panel + row * width - kLanes);

  const int64_t lowest = std::ranges::min(slab.segments);
  const int64_t reach = slab.reach();
  if (!slab.has_compact_columns()) return pack_by_rows(slab, lowest, width, panel);
  if (slab.segments.size() == 1 && reach == rows)
    return transpose_columns(slab, slab.elements + lowest, reach, width, panel);
  // A filter's taps lie inside its channels, and the panel wants them outside.
  const Scratch<float> turned(reach * width);
  transpose_columns(slab, slab.elements + lowest, reach, width, turned.data());
  for (const int64_t segment : slab.segments) {
    for (int64_t d = 0; d < slab.depth; ++d, panel += width)
      read_run(Elements::of(&turned[(segment - lowest + d * slab.depth_stride) * width]), 1, slab.columns, panel);
  }
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

int64_t Slab::reach() const {
  const auto [lowest, highest] = std::ranges::minmax(segments);
  return highest - lowest + (depth - 1) * depth_stride + 1;
}

bool Slab::has_compact_columns() const {
  return column_stride != 1 && depth_stride > 0 && reach() <= 2 * std::ssize(segments) * depth;
}

HWY_EXPORT(read_floats);
void read_floats(Elements from, int64_t stride, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(read_floats)(from, stride, count, to);
}

HWY_EXPORT(write_bytes);
void write_bytes(const float* from, int64_t count, uint8_t* to) { HWY_DYNAMIC_DISPATCH(write_bytes)(from, count, to); }

HWY_EXPORT(gather_rows);
void gather_rows(std::span<const float* const> rows, int64_t first, int64_t count, float* to, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(gather_rows)(rows, first, count, to, pitch);
}

HWY_EXPORT(transpose);
void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose)(from, from_stride, rows, columns, to, to_stride);
}

HWY_EXPORT(pack_panel);
void pack_panel(const Slab& slab, float* panel) { HWY_DYNAMIC_DISPATCH(pack_panel)(slab, panel); }

Runs runs_of(const Slab& slab) {
  if (slab.segments.empty()) return {};
  const int64_t width = (slab.elements + 1).data - slab.elements.data;
  const std::byte* const first = (slab.elements + std::ranges::min(slab.segments)).data;
  if (slab.has_compact_columns()) return {first, slab.columns, slab.reach() * width, slab.column_stride * width};
  if (slab.column_stride != 1 || slab.segments.size() > 1) return {};
  return {first, slab.depth, slab.columns * width, slab.depth_stride * width};
}

}  // namespace transom::kernels::simd
#endif
