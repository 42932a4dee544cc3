#include "runtime/cpu/kernels/compact_matrix.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/cpu/kernels/product.h"
#include "simd/digits.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/half.h"
#include "tensor/memory.h"
#include "weights/encoded_tensor.h"

namespace transom::kernels::fast {
namespace {

using simd::CompactFormat;
using Kind = CompactFormat::Kind;

/// A matrix of any type, indexed as [depth, column] however it lies.
template <class T>
class Grid {
 public:
  Grid(const Tensor& matrix, bool is_transposed)
      : held_(lease(matrix)),
        data_(held_.data<T>()),
        depth_(matrix.shape()[is_transposed ? 1 : 0]),
        columns_(matrix.shape()[is_transposed ? 0 : 1]),
        depth_stride_(is_transposed ? 1 : columns_),
        column_stride_(is_transposed ? depth_ : 1) {}

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  std::span<const T> all() const { return {data_, static_cast<size_t>(held_.size())}; }
  T operator()(int64_t at, int64_t column) const { return data_[at * depth_stride_ + column * column_stride_]; }
  /// For a grid with an element for each block of `whole`.
  template <class Whole>
  T covering(const Whole& whole, int64_t at, int64_t column) const {
    return (*this)(at / (whole.depth() / depth_), column / (whole.columns() / columns_));
  }

 private:
  Tensor held_;
  const T* data_;
  int64_t depth_;
  int64_t columns_;
  int64_t depth_stride_;
  int64_t column_stride_;
};

/// Calls `fill` for each panel, which starts out as zeros, with its columns.
std::shared_ptr<const CompactMatrix> filled(const CompactFormat& format, int64_t depth, int64_t columns,
                                            FunctionRef<void(std::byte*, Extent)> fill) {
  auto matrix = std::make_shared<const CompactMatrix>(format, depth, columns);
  const int64_t width = simd::panel_width();
  parallel_for(ceil_div(columns, width), depth * width, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      std::fill_n(matrix->panel(index), matrix->panel_bytes(), std::byte());
      fill(matrix->panel(index), Extent::piece(index, width, columns));
    }
  });
  return matrix;
}

std::shared_ptr<const CompactMatrix> of_halves(const Grid<Half>& weights) {
  const int64_t width = simd::panel_width();
  return filled({}, weights.depth(), weights.columns(), [&](std::byte* panel, Extent columns) {
    for (int64_t at = 0; at < weights.depth(); ++at) {
      for (int64_t i = 0; i < columns.count; ++i)
        reinterpret_cast<Half*>(panel)[at * width + i] = weights(at, columns.first + i);
    }
  });
}

/// Both kinds of encoding, in the terms of a `CompactFormat`.
struct Coded {
  Kind kind;
  Grid<uint8_t> codes;
  /// It is taken off each code, modulo 256.
  int least;
  Grid<float> scales;
  std::optional<Grid<float>> zero_points;
  /// Entry `code` of the table for a column.
  std::function<float(int64_t column, int code)> entry;
  bool fits_bytes = false;

  void fill_block(const CompactFormat& format, int64_t first, Extent columns, std::byte* block) const {
    const int64_t width = simd::panel_width();
    auto* const words = reinterpret_cast<uint32_t*>(block + width * format.header_bytes());
    const int64_t count = std::min(format.block, codes.depth() - first);
    const int bits = kind == Kind::nibbles ? 4 : 8;
    const int64_t in_word = format.codes_in_word();
    for (int64_t i = 0, column = columns.first; i < columns.count; ++i, ++column) {
      const float scale = scales.covering(codes, first, column);
      if (format.has_half_scales) {
        reinterpret_cast<Half*>(block)[i] = Half(scale);
      } else {
        reinterpret_cast<float*>(block)[i] = scale;
      }
      if (zero_points) reinterpret_cast<float*>(words)[i - width] = zero_points->covering(codes, first, column);
      for (int64_t at = 0, word = 0; at < count; ++word) {
        uint32_t packed = 0;
        for (int64_t place = 0; place < in_word && at < count; ++place, ++at)
          packed |= uint32_t{static_cast<uint8_t>(codes(first + at, column) - least)} << (place * bits);
        words[word * width + i] = packed;
      }
    }
  }

  std::shared_ptr<const CompactMatrix> packed() const {
    constexpr int64_t kWholeWords = 8;
    constexpr int64_t kDepth = simd::DigitBlock::kDepth;
    const int64_t block = codes.depth() / scales.depth();
    const auto is_half = [](float scale) { return static_cast<float>(Half(scale)) == scale; };
    if (scales.depth() > 1 && block % kWholeWords != 0) return nullptr;
    const CompactFormat format{kind, scales.depth() > 1 ? block : ceil_div(block, kDepth) * kDepth,
                               std::ranges::all_of(scales.all(), is_half), zero_points.has_value(), fits_bytes};
    return filled(format, codes.depth(), codes.columns(), [&](std::byte* panel, Extent columns) {
      auto* table = reinterpret_cast<float*>(panel);
      for (int64_t i = 0; i < simd::panel_width(); i += simd::lane_count()) {
        for (int code = 0; code < CompactFormat::kTableSize; ++code)
          *table++ = i < columns.count ? entry(columns.first + i, code) : 0;
      }
      auto* next = reinterpret_cast<std::byte*>(table);
      for (int64_t first = 0; first < codes.depth();
           first += format.block, next += simd::panel_width() * format.block_bytes())
        fill_block(format, first, columns, next);
    });
  }
};

std::shared_ptr<const CompactMatrix> of_integers(const compression::Quantized& weight, bool is_transposed) {
  const Grid<uint8_t> codes(weight.data, is_transposed);
  const int bias = weight.data.dtype() == DType::i8 ? 128 : 0;
  uint8_t lowest = 255;
  uint8_t highest = 0;
  for (const uint8_t code : codes.all()) {
    lowest = std::min<uint8_t>(lowest, code + bias);
    highest = std::max<uint8_t>(highest, code + bias);
  }
  const int least = lowest - bias;
  const Grid<float> zero_points(cast(weight.zero_point, DType::f32), is_transposed);
  const float first_zero = zero_points(0, 0);
  const bool has_one_zero = std::ranges::all_of(zero_points.all(), [&](float zero) { return zero == first_zero; });
  const bool fits_bytes = std::ranges::all_of(zero_points.all(), [&](float zero) {
    return zero == std::round(zero) && static_cast<float>(least) - zero >= -128 &&
           static_cast<float>(highest - bias) - zero <= 127;
  });
  return Coded{
      highest - lowest < CompactFormat::kTableSize ? Kind::nibbles : Kind::bytes,
      codes,
      least,
      Grid<float>(cast(weight.scale, DType::f32), is_transposed),
      has_one_zero ? std::nullopt : std::optional(zero_points),
      [&](int64_t /*column*/, int code) { return static_cast<float>(least + code) - (has_one_zero ? first_zero : 0); },
      fits_bytes}
      .packed();
}

std::shared_ptr<const CompactMatrix> of_palettes(const compression::Palettized& weight, bool is_transposed) {
  const Tensor tables = cast(weight.tables, DType::f32);
  const int64_t entries = tables.shape()[2];
  const int64_t groups = tables.shape()[is_transposed ? 0 : 1];
  const int64_t group = weight.indices.shape()[is_transposed ? 0 : 1] / groups;
  const bool serves_vectors = groups == 1 || group % simd::lane_count() == 0;
  if (entries > CompactFormat::kTableSize || groups * entries != tables.size() || !serves_vectors) return nullptr;
  const Tensor scales = weight.scales ? cast(*weight.scales, DType::f32) : tensor_of(DType::f32, {1, 1}, {1});
  return Coded{Kind::nibbles,
               Grid<uint8_t>(weight.indices, is_transposed),
               0,
               Grid<float>(scales, is_transposed),
               std::nullopt,
               [&](int64_t column, int code) {
                 return code < entries ? tables.data<float>()[column / group * entries + code] : 0;
               }}
      .packed();
}

}  // namespace

CompactMatrix::CompactMatrix(const CompactFormat& format, int64_t depth, int64_t columns)
    : format_(format),
      padded_depth_(format.kind == Kind::halves ? depth : ceil_div(depth, format.block) * format.block) {
  const int64_t width = simd::panel_width();
  const int64_t table_bytes = width / simd::lane_count() * CompactFormat::kTableSize * int64_t{sizeof(float)};
  panel_bytes_ = format.kind == Kind::halves
                     ? depth * width * int64_t{sizeof(Half)}
                     : table_bytes + padded_depth_ / format.block * width * format.block_bytes();
  panels_ = allocate_working_memory(ceil_div(columns, width) * panel_bytes_);
}

std::shared_ptr<const CompactMatrix> CompactMatrix::of(const Tensor& weight, bool is_transposed) {
  std::shared_ptr<const CompactMatrix> matrix;
  if (const std::optional<compression::Encoding> encoding = compression::encoding_of(weight)) {
    if (const auto* integers = std::get_if<compression::Quantized>(&*encoding))
      matrix = of_integers(*integers, is_transposed);
    if (const auto* palettes = std::get_if<compression::Palettized>(&*encoding))
      matrix = of_palettes(*palettes, is_transposed);
  }
  return matrix == nullptr && weight.dtype() == DType::f16 ? of_halves({weight, is_transposed}) : matrix;
}

}  // namespace transom::kernels::fast
