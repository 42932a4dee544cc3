#include "runtime/cpu/kernels/compact_product.h"

#include <algorithm>

#include "runtime/cpu/kernels/product.h"
#include "simd/digits.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// Where the rows of the left operand and of the result lie.
struct RowPlaces {
  RowPlaces(const View& left_view, const View& result)
      : left(left_view),
        left_rows(left_view.axes(0, left_view.rank() - 1).walk()),
        result_rows(result.axes(0, result.rank() - 1).walk()) {}

  void locate(const Memory& memory, Extent rows, const float** table, int64_t* starts) const {
    left_rows.for_each(rows.first, rows.count, [&](int64_t offset) { *table++ = memory.floats(left) + offset; });
    result_rows.for_each(rows.first, rows.count, [&](int64_t offset) { *starts++ = offset; });
  }

  /// A row as neighbours, with zeros up to `depth`. It is copied into `room` unless it lies so.
  const float* dense(const float* row, int64_t depth, float* room) const {
    if (left.strides.back() == 1 && depth == left.shape.back()) return row;
    std::fill_n(room, depth, 0.0F);
    simd::read_floats(simd::Elements::of(row), left.strides.back(), left.shape.back(), room);
    return room;
  }

  View left;
  Walk left_rows;
  Walk result_rows;
};

/// For many rows, each panel is widened once and then used as any other.
class WideningProduct final : public Product {
 public:
  WideningProduct(const RowPlaces& rows, std::shared_ptr<const CompactMatrix> right, int64_t columns)
      : Product({.items = 1,
                 .rows = rows.left_rows.size(),
                 .columns = columns,
                 .segments = 1,
                 .depth = rows.left.shape.back(),
                 .left_stride = rows.left.strides.back(),
                 .inflates = true}),
        rows_(rows),
        right_(std::move(right)) {}

 private:
  void locate(const Memory& memory, int64_t /*item*/, Extent rows, const float** table,
              int64_t* starts) const override {
    rows_.locate(memory, rows, table, starts);
  }

  void pack_panel(const Memory& /*memory*/, int64_t /*item*/, Extent depth, Extent columns,
                  float* panel) const override {
    simd::widen_panel({right_->format(), right_->panel(columns.first / simd::panel_width())}, depth.first, depth.count,
                      columns.count, panel);
  }

  RowPlaces rows_;
  std::shared_ptr<const CompactMatrix> right_;
};

/// For many rows and weights that are integers: see `simd::multiply_digits`.
class DigitProduct final : public Layer {
 public:
  DigitProduct(RowPlaces rows, std::shared_ptr<const CompactMatrix> right, const View& result)
      : Layer(result.buffer, result.shape.back()),
        rows_(std::move(rows)),
        right_(std::move(right)),
        blocks_(right_->padded_depth() / simd::DigitBlock::kDepth),
        panels_(ceil_div(row_length_, simd::panel_width())) {
    constexpr int64_t kMostRows = 264;
    const int64_t count = rows_.left_rows.size();
    const int64_t threads = panels_ % thread_count() != 0 && panels_ < 8 * thread_count() ? thread_count() : 1;
    block_rows_ = ceil_div(count, ceil_div(count, kMostRows * threads) * threads);
  }

  int64_t packed_size() const override { return 0; }
  void pack(const Memory& /*memory*/, float* /*packed*/) const override {}

  void run(const Memory& memory) const override {
    constexpr int64_t kEpilogueColumns = 256;
    const int64_t count = rows_.left_rows.size();
    const int64_t depth = right_->padded_depth();
    const int64_t width = simd::panel_width();
    const Scratch<const float*> table(count);
    const Scratch<int64_t> starts(count);
    const Scratch<simd::DigitBlock> digits(count * blocks_);
    rows_.locate(memory, {0, count}, table.data(), starts.data());
    parallel_for(count, depth, [&](int64_t begin, int64_t end) {
      const Scratch<float> room(depth);
      for (int64_t row = begin; row < end; ++row)
        simd::split_digits(rows_.dense(table[row], depth, room.data()), blocks_, &digits[row * blocks_]);
    });
    const simd::Finish finish = epilogue_.finish(memory);
    parallel_for(ceil_div(count, block_rows_) * panels_, block_rows_ * depth, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin, first_column = begin % panels_ * width; index < end; ++index) {
        const Extent rows = Extent::piece(index / panels_, block_rows_, count);
        const Extent columns = Extent::piece(index % panels_, width, row_length_);
        simd::multiply_digits({&digits[rows.first * blocks_], rows.count, blocks_},
                              {right_->format(), right_->panel(index % panels_)},
                              {memory.floats(result_), &starts[rows.first], columns.first, columns.count}, finish);
        // The rest of the epilogue is slow on rows as short as one panel.
        if (index + 1 < end && columns.end() < std::min(row_length_, first_column + kEpilogueColumns)) continue;
        epilogue_.rest.run(memory, {&starts[rows.first], static_cast<size_t>(rows.count)}, first_column,
                           columns.end() - first_column);
        first_column = columns.end() % row_length_;
      }
    });
  }

 private:
  RowPlaces rows_;
  std::shared_ptr<const CompactMatrix> right_;
  int64_t blocks_;
  int64_t panels_;
  int64_t block_rows_;
};

/// For a few rows, as in decoding, the weights go straight from memory into the sums.
class StreamingProduct final : public Layer {
 public:
  StreamingProduct(RowPlaces rows, std::shared_ptr<const CompactMatrix> right, const View& result)
      : Layer(result.buffer, result.shape.back()), rows_(std::move(rows)), right_(std::move(right)) {}

  int64_t packed_size() const override { return 0; }
  void pack(const Memory& /*memory*/, float* /*packed*/) const override {}

  void run(const Memory& memory) const override {
    const int64_t count = rows_.left_rows.size();
    const int64_t depth = right_->padded_depth();
    const int64_t width = simd::panel_width();
    std::array<const float*, simd::kMostCompactRows> table;
    std::array<int64_t, simd::kMostCompactRows> starts;
    rows_.locate(memory, {0, count}, table.data(), starts.data());
    const Scratch<float> padded(count * depth);
    for (int64_t i = 0; i < count; ++i) table[i] = rows_.dense(table[i], depth, &padded[i * depth]);
    const simd::Finish finish = epilogue_.finish(memory);
    parallel_for(ceil_div(row_length_, width), right_->panel_bytes() / 2, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Extent columns = Extent::piece(index, width, row_length_);
        simd::multiply_compact({table.data(), count}, depth, {right_->format(), right_->panel(index)},
                               {memory.floats(result_), starts.data(), columns.first, columns.count}, finish);
      }
      epilogue_.rest.run(memory, std::span(starts).first(count), begin * width,
                         std::min(end * width, row_length_) - begin * width);
    });
  }

 private:
  RowPlaces rows_;
  std::shared_ptr<const CompactMatrix> right_;
};

}  // namespace

std::unique_ptr<Layer> compact_product(const View& left, std::shared_ptr<const CompactMatrix> right,
                                       const View& result) {
  RowPlaces rows(left, result);
  if (rows.left_rows.size() <= simd::kMostCompactRows)
    return std::make_unique<StreamingProduct>(std::move(rows), std::move(right), result);
  const simd::CompactFormat& format = right->format();
  if (format.fits_bytes && format.block % simd::DigitBlock::kDepth == 0 && simd::dot_depth() > 0)
    return std::make_unique<DigitProduct>(std::move(rows), std::move(right), result);
  return layer_of(std::make_shared<WideningProduct>(rows, std::move(right), result.shape.back()), result.buffer,
                  result.shape.back());
}

}  // namespace transom::kernels::fast
