#include "runtime/cpu/kernels/product.h"

#include <algorithm>

#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

/// A block's rows of the left operand, this deep, stay in the second-level cache beside two panels.
constexpr int64_t kDeepestBlock = 512;
constexpr int64_t kMostBlockRows = 264;
constexpr int64_t kFewestBlockRows = 48;
/// A right operand of this many floats stays in that cache whole. A block's result then does too, for the epilogue.
constexpr int64_t kSmallOperand = 64 * 1024;
constexpr int64_t kLargestBlock = 32 * 1024;
constexpr int64_t kWidestBlock = 256;

int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

/// Piece `index` of `pieces` nearly equal ones, each of whole `units` but the last.
Extent even_piece(int64_t index, int64_t pieces, int64_t unit, int64_t size) {
  const int64_t units = (size + unit - 1) / unit;
  const int64_t first = units * index / pieces * unit;
  return {first, std::min(units * (index + 1) / pieces * unit, size) - first};
}

/// How a block's left operand is copied closer together, where long strides would crowd it into a few cache sets.
struct Gathering {
  int64_t size = 0;  ///< zero if it is read where it lies
  int64_t row_stride = 1;
  int64_t depth_stride = 1;
};

Gathering gathering_for(const Product::Sizes& sizes, std::span<const float* const> rows, int64_t panels,
                        int64_t depth) {
  constexpr int64_t kFewestPanels = 8;
  const auto pitch_for = [](int64_t count) { return round_up(count, 2 * simd::kMostLanes) + simd::kMostLanes; };
  const int64_t count = std::ssize(rows);
  if (sizes.segments != 1) return {};
  if (sizes.left_stride == 1) {
    const bool pays = panels >= kFewestPanels && depth < sizes.depth && count > simd::kTileRows;
    return pays ? Gathering{count * pitch_for(depth), pitch_for(depth), 1} : Gathering();
  }
  const auto apart = [](const float* a, const float* b) { return b != a + 1; };
  const bool is_transposed =
      sizes.left_stride > pitch_for(count) && std::ranges::adjacent_find(rows, apart) == rows.end();
  return is_transposed ? Gathering{depth * pitch_for(count), 1, pitch_for(count)} : Gathering();
}

/// The same strip, reading a copy of its rows.
simd::Strip gather(simd::Strip strip, const Gathering& gathering, const float* const* rows, float* copy) {
  const std::span<const float* const> source(strip.rows.table, strip.rows.count);
  if (gathering.depth_stride == 1) {
    simd::gather_rows(source, strip.first, strip.depth, copy, gathering.row_stride);
  } else {
    for (int64_t i = 0; i < strip.depth; ++i)
      std::copy_n(source[0] + strip.first + i * strip.stride, source.size(), copy + i * gathering.depth_stride);
  }
  strip.rows.table = rows;
  strip.first = 0;
  strip.stride = gathering.depth_stride;
  return strip;
}

class MatrixProduct final : public Product {
 public:
  MatrixProduct(const View& left, const View& right, const View& result, int64_t item_axes)
      : Product({.items = right.axes(0, item_axes).size(),
                 .rows = left.axes(item_axes, left.rank() - 1).size(),
                 .columns = right.shape.back(),
                 .segments = 1,
                 .depth = left.shape.back(),
                 .left_stride = left.strides.back()}),
        left_(left),
        right_(right),
        left_rows_(left.axes(0, left.rank() - 1).walk()),
        result_rows_(result.axes(0, result.rank() - 1).walk()),
        right_items_(right.axes(0, item_axes).walk()) {}

 private:
  void locate(const Memory& memory, int64_t item, Extent rows, const float** table, int64_t* starts) const override {
    const float* left = memory.floats(left_);
    const int64_t first = item * sizes().rows + rows.first;
    left_rows_.for_each(first, rows.count, [&](int64_t offset) { *table++ = left + offset; });
    result_rows_.for_each(first, rows.count, [&](int64_t offset) { *starts++ = offset; });
  }

  simd::Slab slab(const Memory& memory, int64_t item, Extent depth, Extent columns) const {
    static constexpr int64_t kOneSegment[] = {0};
    const int64_t depth_stride = right_.strides[right_.rank() - 2];
    const int64_t column_stride = right_.strides.back();
    const int64_t first = right_items_.offset(item) + depth.first * depth_stride + columns.first * column_stride;
    return {memory.elements(right_) + first, kOneSegment, depth.count, depth_stride, columns.count, column_stride};
  }

  void pack_panel(const Memory& memory, int64_t item, Extent depth, Extent columns, float* panel) const override {
    simd::pack_panel(slab(memory, item, depth, columns), panel);
  }

  simd::Runs panel_source(const Memory& memory, int64_t item, Extent depth, Extent columns) const override {
    return simd::runs_of(slab(memory, item, depth, columns));
  }

  Place left_;
  View right_;
  Walk left_rows_;
  Walk result_rows_;
  Walk right_items_;
};

class Products final : public Layer {
 public:
  Products(std::vector<std::shared_ptr<const Product>> products, int result, int64_t row_length)
      : Layer(result, row_length), products_(std::move(products)) {}

  int64_t packed_size() const override {
    int64_t size = 0;
    for (const auto& product : products_) size += product->packed_size();
    return size;
  }

  void pack(const Memory& memory, float* packed) const override {
    for (const auto& product : products_) {
      product->pack(memory, packed);
      packed += product->packed_size();
    }
  }

  void run(const Memory& memory) const override {
    const float* packed = packed_.get();
    for (const auto& product : products_) {
      product->run(memory, packed, memory.floats(result_), epilogue_);
      if (packed != nullptr) packed += product->packed_size();
    }
  }

 private:
  std::vector<std::shared_ptr<const Product>> products_;
};

}  // namespace

Product::Product(const Sizes& sizes)
    : sizes_(sizes), panel_width_(simd::panel_width()), padded_columns_(simd::whole_vectors(sizes.columns)) {
  // The depth is cut alike for any number of rows or threads, and so sums are rounded alike.
  const int64_t pieces = std::max<int64_t>(ceil_div(sizes.segments * sizes.depth, kDeepestBlock), 1);
  block_depth_ = round_up(ceil_div(sizes.depth, pieces), simd::kMostLanes);
  depth_blocks_ = ceil_div(sizes.depth, block_depth_);
  packed_grid_ = grid_for(true);
  unpacked_grid_ = grid_for(false);
}

Product::Grid Product::grid_for(bool is_packed) const {
  const Sizes& sizes = sizes_;
  // Sharing out the rows keeps each thread on its own part of a model's activations from layer to layer. But every
  // block of rows reads the whole right operand, or packs it, so the columns are shared out if that would not pay.
  const int64_t threads = sizes.items >= 4 * thread_count() || sizes.items % thread_count() == 0 ? 1 : thread_count();
  const int64_t panels = ceil_div(sizes.columns, panel_width_);
  const bool is_small = item_size() <= kSmallOperand;
  const bool packs_much = !is_packed && !is_small && !sizes.inflates;
  const bool by_rows =
      panels < threads ||
      (!sizes.inflates && !packs_much && sizes.rows >= threads * (is_small ? 2 * simd::kTileRows : kFewestBlockRows));
  const int64_t widest = is_small || by_rows || packs_much ? 4 * kWidestBlock : kWidestBlock;
  const int64_t most_rows =
      is_small ? std::clamp(kLargestBlock / sizes.columns, kFewestBlockRows, kMostBlockRows) : kMostBlockRows;
  const bool is_lopsided = panels % threads != 0 && panels < 4 * threads && sizes.rows >= 16 * threads;
  const int64_t row_blocks = round_up(ceil_div(sizes.rows, most_rows), by_rows || is_lopsided ? threads : 1);
  return {std::min(row_blocks, ceil_div(sizes.rows, simd::kTileRows)),
          std::min(round_up(ceil_div(sizes.columns, widest), by_rows ? 1 : threads), panels)};
}

void Product::pack(const Memory& memory, float* packed) const {
  const int64_t panels = ceil_div(sizes_.columns, panel_width_);
  const int64_t cost = sizes_.segments * block_depth_ * panel_width_ / 2;
  parallel_for(sizes_.items * panels * depth_blocks_, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t item = index / depth_blocks_ / panels;
      const Extent depth = depth_at(index % depth_blocks_);
      const Extent columns = Extent::piece(index / depth_blocks_ % panels, panel_width_, sizes_.columns);
      pack_panel(memory, item, depth, columns, packed + item * item_size() + panel_offset(depth, columns.first));
    }
  });
}

void Product::run(const Memory& memory, const float* packed, float* result, const Epilogue& epilogue) const {
  const bool packs_first = packed == nullptr && unpacked_grid_.rows > 2 && !sizes_.inflates;
  const Scratch<float> own(packs_first ? packed_size() : 0);
  if (packs_first) {
    pack(memory, own.data());
    packed = own.data();
  }
  const Grid& grid = packed != nullptr ? packed_grid_ : unpacked_grid_;
  const int64_t blocks = sizes_.items * grid.rows * grid.columns;
  const int64_t cost = std::max(sizes_.rows, simd::kTileRows) * (item_size() + 4 * padded_columns_) / simd::kMostLanes /
                       (grid.rows * grid.columns);
  parallel_for(blocks, cost, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Block now = block(grid, index);
      const Block next = block(grid, std::min(index + 1, blocks - 1));
      if (packed == nullptr) {
        run_block(memory, nullptr, result, epilogue, now, nullptr);
      } else {
        run_block(memory, packed + now.item * item_size(), result, epilogue, now,
                  packed + next.item * item_size() + panel_offset(depth_at(0), next.columns.first));
      }
    }
  });
}

void Product::pack_item(const Memory& memory, int64_t item, float* packed) const {
  for (int64_t level = 0; level < depth_blocks_; ++level) {
    for (int64_t panel = 0; panel * panel_width_ < sizes_.columns; ++panel) {
      const Extent columns = Extent::piece(panel, panel_width_, sizes_.columns);
      pack_panel(memory, item, depth_at(level), columns, packed + panel_offset(depth_at(level), columns.first));
    }
  }
}

void Product::run_rows(const Memory& memory, const float* packed, int64_t item, Extent rows, float* result,
                       const Epilogue& epilogue) const {
  run_block(memory, packed, result, epilogue, {item, rows, {0, sizes_.columns}}, nullptr);
}

Product::Block Product::block(const Grid& grid, int64_t index) const {
  return {index / grid.rows / grid.columns, even_piece(index / grid.columns % grid.rows, grid.rows, 1, sizes_.rows),
          even_piece(index % grid.columns, grid.columns, panel_width_, sizes_.columns)};
}

void Product::run_block(const Memory& memory, const float* packed, float* result, const Epilogue& epilogue,
                        const Block& block, const float* next) const {
  const auto [item, rows, columns] = block;
  const Scratch<const float*> table((sizes_.segments + 1) * rows.count);
  const Scratch<int64_t> starts(rows.count);
  locate(memory, item, rows, table.data(), starts.data());

  const Gathering gathering = gathering_for(sizes_, {table.data(), static_cast<size_t>(rows.count)},
                                            columns.count / panel_width_, block_depth_);
  const Scratch<float> gathered(gathering.size);
  const float** const gathered_rows = &table[sizes_.segments * rows.count];
  for (int64_t i = 0; gathering.size > 0 && i < rows.count; ++i) gathered_rows[i] = &gathered[i * gathering.row_stride];

  const Scratch<float> own_panel(packed == nullptr ? sizes_.segments * block_depth_ * panel_width_ : 0);
  const int64_t first_column = sizes_.shares_rows ? item * sizes_.columns : 0;
  const simd::Finish finish = epilogue.finish(memory);
  const auto panel_after = [&](int64_t level, int64_t column) {
    if (column + panel_width_ < block.columns.end())
      return packed + panel_offset(depth_at(level), column + panel_width_);
    return level + 1 < depth_blocks_ ? packed + panel_offset(depth_at(level + 1), block.columns.first) : next;
  };
  const auto source_after = [&](int64_t level, int64_t column) {
    const bool is_last = column + panel_width_ >= block.columns.end();
    if (item_size() <= kSmallOperand || (is_last && level + 1 == depth_blocks_)) return simd::Runs();
    const int64_t first = is_last ? block.columns.first : column + panel_width_;
    return panel_source(memory, block.item, depth_at(is_last ? level + 1 : level),
                        {first, std::min(panel_width_, block.columns.end() - first)});
  };
  for (int64_t level = 0; level < depth_blocks_; ++level) {
    const Extent depth = depth_at(level);
    simd::Strip strip{{table.data(), rows.count, sizes_.segments},
                      depth.first * sizes_.left_stride,
                      depth.count,
                      sizes_.left_stride,
                      own_panel.data(),
                      nullptr,
                      level > 0,
                      padding()};
    if (gathering.size > 0) strip = gather(strip, gathering, gathered_rows, gathered.data());
    for (int64_t column = columns.first; column < columns.end(); column += panel_width_) {
      const int64_t width = std::min(panel_width_, columns.end() - column);
      if (packed != nullptr) {
        strip.panel = packed + panel_offset(depth, column);
        strip.ahead = panel_after(level, column);
      } else {
        pack_panel(memory, item, depth, {column, width}, own_panel.data());
        strip.source_ahead = source_after(level, column);
      }
      simd::multiply_strip(strip, {result, starts.data(), first_column + column, width},
                           level + 1 == depth_blocks_ ? finish : simd::Finish());
    }
  }
  epilogue.rest.run(memory, {starts.data(), static_cast<size_t>(rows.count)}, first_column + columns.first,
                    columns.count);
}

std::unique_ptr<Layer> layer_of(std::vector<std::shared_ptr<const Product>> products, int result, int64_t row_length) {
  return std::make_unique<Products>(std::move(products), result, row_length);
}

std::unique_ptr<Layer> layer_of(std::shared_ptr<const Product> product, int result, int64_t row_length) {
  std::vector<std::shared_ptr<const Product>> products;
  products.push_back(std::move(product));
  return layer_of(std::move(products), result, row_length);
}

std::shared_ptr<const Product> matrix_product(const View& left, const View& right, const View& result) {
  return std::make_unique<MatrixProduct>(left, right, result, right.rank() - 2);
}

}  // namespace transom::kernels::fast
