// With a row's bytes a and zero point z, and a column's weights w and zero point v, the sum of (a - z)(w - v) is
//
//     sum(a w) - z sum(w) - v sum(a - z)
//
// The dot products give the first term. The second is known for each column, and the third is only needed for weights
// that are not symmetric. Padding reads as z, so it counts for nothing.

#include "runtime/cpu/kernels/integer_product.h"

#include <algorithm>
#include <numeric>

#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/deferred.h"
#include "tensor/memory.h"
#include "weights/encoded_tensor.h"

namespace transom::kernels::fast {
namespace {

using simd::kDotDepth;

/// So many products of two differences of bytes cannot overflow.
constexpr int64_t kDeepest = 1 << 15;

/// From the lowest offset of an element to the highest.
Extent span_of(const View& view) {
  Extent span{0, 1};
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = std::max<int64_t>(view.shape[axis] - 1, 0) * view.strides[axis];
    span = {span.first + std::min<int64_t>(reach, 0), span.count + std::abs(reach)};
  }
  return span;
}

class IntegerConvolution final : public Layer {
 public:
  IntegerConvolution(const Image& image, const Bytes& x, std::shared_ptr<const IntegerFilters> filters,
                     const Window& window, const View& result)
      : Layer(result.buffer, result.shape[1]),
        windows_(image, window, result),
        image_(image.view),
        span_(span_of(image.view)),
        scale_(x.scale),
        zero_point_(x.zero_point),
        filters_(std::move(filters)),
        panels_(ceil_div(row_length_, simd::panel_width())) {
    // Filters that stay in cache meet a few rows at a time, whose results then do too. Others are shared out.
    constexpr int64_t kSmallFilters = 320 << 10;
    constexpr int64_t kMostResults = 8 << 10;
    constexpr int64_t kMostRows = 264;
    const int64_t threads = thread_count();
    const bool is_small = filters_->byte_size() <= kSmallFilters;
    const int64_t most_rows =
        is_small ? std::clamp(kMostResults / row_length_, 4 * simd::kTileRows, kMostRows) : kMostRows;
    const bool by_rows = (is_small && windows_.count() >= threads * 2 * simd::kTileRows) || panels_ < threads;
    const int64_t blocks = ceil_div(windows_.count(), most_rows);
    block_rows_ =
        ceil_div(windows_.count(), (by_rows ? ceil_div(blocks, threads) * threads : blocks) * simd::kTileRows) *
        simd::kTileRows;
    block_panels_ = by_rows ? panels_ : panels_ % (2 * threads) == 0 ? 2 : 1;
  }

  bool requantizes() const override { return row_length_ % simd::kMostLanes == 0; }
  int64_t packed_size() const override { return 0; }
  void pack(const Memory& /*memory*/, float* /*packed*/) const override {}

  void run(const Memory& memory) const override {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(memory.bytes(image_));
    if (simd::dot_depth() == kDotDepth<uint8_t>) return run_on(memory, bytes);
    const Scratch<int16_t> wide(span_.count + 1);
    wide[span_.count] = 0;
    constexpr int64_t kPiece = 4096;
    parallel_for(ceil_div(span_.count, kPiece), kPiece / 4, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kPiece;
      simd::widen_bytes(bytes + span_.first + first, std::min(end * kPiece, span_.count) - first, &wide[first]);
    });
    run_on(memory, &wide[-span_.first]);
  }

 private:
  template <class T>
  void run_on(const Memory& memory, const T* image) const {
    const int64_t across = panels_ / block_panels_;
    const int64_t cost = block_rows_ * filters_->byte_size() / across / simd::kMostLanes;
    const float zero = *memory.floats(zero_point_);
    parallel_for(ceil_div(windows_.count(), block_rows_) * across, cost, [&](int64_t begin, int64_t end) {
      const Scratch<T> outside(filters_->depth() + kDotDepth<T>);
      std::fill_n(outside.data(), filters_->depth() + kDotDepth<T>, zero > 0 ? std::min(zero, 255.0F) : 0);
      const TransientResult place(memory, result_, epilogue_.is_transient ? block_rows_ * row_length_ : 0);
      for (int64_t index = begin; index < end; ++index) {
        const Extent rows = Extent::piece(index / across, block_rows_, windows_.count());
        run_block<T>(place.starting_at(rows.first * row_length_), image, outside.data(), rows,
                     {index % across * block_panels_, block_panels_});
      }
    });
  }

  template <class T>
  void run_block(const Memory& memory, const T* image, const T* outside, Extent rows, Extent panels) const {
    const Scratch<const T*> table(windows_.taps() * rows.count);
    const Scratch<int64_t> starts(rows.count);
    const Scratch<int32_t> row_sums(rows.count);
    windows_.locate_in(image, outside, rows, {0, windows_.taps()}, table.data());
    windows_.locate_results(rows, starts.data());
    for (int64_t row = 0; filters_->has_zero_points() && row < rows.count; ++row) {
      row_sums[row] = -static_cast<int32_t>(windows_.taps() * filters_->depth()) * *outside;
      for (int64_t tap = 0; tap < windows_.taps(); ++tap) {
        const T* const pixel = table[tap * rows.count + row];
        row_sums[row] = std::accumulate(pixel, pixel + filters_->depth(), row_sums[row]);
      }
    }
    const simd::Finish finish = epilogue_.finish(memory);
    const simd::Requantization bytes = epilogue_.bytes ? epilogue_.bytes->in(memory) : simd::Requantization();
    const int64_t width = simd::panel_width();
    for (int64_t index = panels.first; index < panels.end(); ++index) {
      simd::IntegerStrip strip = filters_->strip(index);
      strip.table = table.data();
      strip.rows = rows.count;
      strip.scale = *memory.floats(scale_);
      strip.zero_point = *outside;
      strip.row_sums = filters_->has_zero_points() ? row_sums.data() : nullptr;
      strip.requantization = epilogue_.bytes ? &bytes : nullptr;
      const Extent columns = Extent::piece(index, width, row_length_);
      simd::multiply_integer_strip(strip, {memory.floats(result_), starts.data(), columns.first, columns.count},
                                   finish);
    }
    epilogue_.rest.run(memory, {starts.data(), static_cast<size_t>(rows.count)}, panels.first * width,
                       std::min(panels.end() * width, row_length_) - panels.first * width);
  }

  Windows windows_;
  Place image_;
  Extent span_;
  Place scale_;
  Place zero_point_;
  std::shared_ptr<const IntegerFilters> filters_;
  int64_t panels_;
  int64_t block_rows_;
  int64_t block_panels_;
};

}  // namespace

IntegerFilters::IntegerFilters(int64_t columns, int64_t segments, int64_t depth)
    : segments_(segments),
      depth_(depth),
      dots_(ceil_div(depth, dot_depth_)),
      panel_count_(ceil_div(columns, simd::panel_width())),
      panel_bytes_(segments * dots_ * dot_depth_ * simd::panel_width()),
      sums_(panel_count_ * simd::panel_width()),
      zero_points_(sums_.size()),
      scales_(sums_.size()),
      panels_(allocate_working_memory(byte_size())) {}

simd::IntegerStrip IntegerFilters::strip(int64_t panel) const {
  const int64_t column = panel * simd::panel_width();
  return {.segments = segments_,
          .dots = dots_,
          .panel = reinterpret_cast<const int8_t*>(panels_.get()) + panel * panel_bytes_,
          .columns = {&sums_[column], &zero_points_[column], &scales_[column]}};
}

std::shared_ptr<const IntegerFilters> IntegerFilters::of(const Tensor& weight, const Arrangement& arrangement) {
  const auto& [columns, column_stride, segments, offsets] = arrangement;
  if (std::ssize(offsets) > kDeepest || simd::dot_depth() == 0) return nullptr;
  const int64_t rest = std::ssize(offsets);
  const bool is_transposed = column_stride != 1;
  const auto encoding =
      compression::encoding_of(weight.reshaped(is_transposed ? Ints{columns, rest} : Ints{rest, columns}));
  const auto* integers = encoding ? std::get_if<compression::Quantized>(&*encoding) : nullptr;
  if (integers == nullptr || integers->scale.shape()[is_transposed ? 1 : 0] != 1) return nullptr;

  auto filters = std::make_shared<IntegerFilters>(columns, segments, rest / segments);
  const Tensor codes = lease(integers->data);
  const int bias = codes.dtype() == DType::u8 ? 128 : 0;
  const std::vector<double> scales = to_doubles(integers->scale);
  const Ints zero_points = to_ints(integers->zero_point);
  filters->has_zero_points_ = std::ranges::count(zero_points, bias) != std::ssize(zero_points);
  const int64_t width = simd::panel_width();
  const int64_t dot = filters->dot_depth_;
  const int64_t group = columns / std::ssize(scales);
  const auto fill = [&, &how = arrangement](int64_t column, int8_t* to) {
    const uint8_t* const from = codes.data<uint8_t>() + column * how.column_stride;
    const int64_t* offset = how.offsets.data();
    int32_t sum = 0;
    for (int64_t segment = 0; segment < how.segments; ++segment, to += filters->dots_ * dot * width) {
      for (int64_t at = 0; at < filters->depth_; ++at)
        sum += to[(at & -dot) * width + (at & (dot - 1))] = static_cast<int8_t>(from[*offset++] - bias);
    }
    filters->sums_[column] = sum;
    filters->zero_points_[column] = static_cast<int32_t>(zero_points[column / group]) - bias;
    filters->scales_[column] = static_cast<float>(scales[column / group]);
  };
  parallel_for(filters->panel_count_, filters->panel_bytes_, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      auto* const panel = reinterpret_cast<int8_t*>(filters->panels_.get()) + index * filters->panel_bytes_;
      std::fill_n(panel, filters->panel_bytes_, 0);
      const Extent part = Extent::piece(index, width, arrangement.columns);
      for (int64_t i = 0; i < part.count; ++i) fill(part.first + i, panel + i * dot);
    }
  });
  return filters;
}

std::unique_ptr<Layer> integer_convolution(const Image& image, const Bytes& x,
                                           std::shared_ptr<const IntegerFilters> filters, const Window& window,
                                           const View& result) {
  return std::make_unique<IntegerConvolution>(image, x, std::move(filters), window, result);
}

}  // namespace transom::kernels::fast
