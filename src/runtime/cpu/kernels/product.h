#pragma once

#include "runtime/cpu/kernels/kernel.h"

namespace transom::kernels::fast {

/// Some positions along an axis.
struct Extent {
  int64_t first;
  int64_t count;

  int64_t end() const { return first + count; }
  /// Part `index` of `size` positions that are cut into pieces of `piece`.
  static Extent piece(int64_t index, int64_t piece, int64_t size) {
    return {index * piece, std::min(piece, size - index * piece)};
  }
};

/// A batch of matrix products, blocked for the caches and shared among the threads. Matrix products and all kinds of
/// convolution derive from it, and differ only in where their operands lie.
///
/// The left operand is read in place through a table of rows. The right one is packed into panels.
class Product {
 public:
  struct Sizes {
    int64_t items;
    int64_t rows;
    int64_t columns;
    int64_t segments;
    int64_t depth;  ///< of each segment
    int64_t left_stride = 1;
    /// Whether the items' results lie side by side in the same rows, as a convolution's groups do.
    bool shares_rows = false;
    /// Whether packing the whole right operand would take many times its memory.
    bool inflates = false;
  };

  explicit Product(const Sizes& sizes);
  virtual ~Product() = default;

  const Sizes& sizes() const { return sizes_; }
  int64_t packed_size() const { return sizes_.items * item_size(); }
  void pack(const Memory& memory, float* packed) const;
  /// Without `packed`, the right operand is packed on the way.
  void run(const Memory& memory, const float* packed, float* result, const Epilogue& epilogue) const;

  // These work on one item, on the calling thread.
  int64_t item_size() const { return sizes_.segments * sizes_.depth * padded_columns_; }
  void pack_item(const Memory& memory, int64_t item, float* packed) const;
  void run_rows(const Memory& memory, const float* packed, int64_t item, Extent rows, float* result,
                const Epilogue& epilogue) const;

 protected:
  /// Fills a table for `simd::Rows`, and says where each row of the result starts.
  virtual void locate(const Memory& memory, int64_t item, Extent rows, const float** table, int64_t* starts) const = 0;
  virtual void pack_panel(const Memory& memory, int64_t item, Extent depth, Extent columns, float* panel) const = 0;
  /// What `pack_panel` will read, where that is worth fetching early.
  virtual simd::Runs panel_source(const Memory& /*memory*/, int64_t /*item*/, Extent /*depth*/,
                                  Extent /*columns*/) const {
    return {};
  }
  /// The segment that stands for zeros in those tables, if there is one.
  virtual const float* padding() const { return nullptr; }

 private:
  /// The part of the result that a thread computes in one go.
  struct Block {
    int64_t item;
    Extent rows;
    Extent columns;
  };

  /// How many blocks an item has along each axis.
  struct Grid {
    int64_t rows;
    int64_t columns;
  };

  Grid grid_for(bool is_packed) const;
  Block block(const Grid& grid, int64_t index) const;
  /// `packed` is the block's item, and `next` the panel that will be needed after the block. Either may be null.
  void run_block(const Memory& memory, const float* packed, float* result, const Epilogue& epilogue, const Block& block,
                 const float* next) const;
  Extent depth_at(int64_t level) const { return Extent::piece(level, block_depth_, sizes_.depth); }
  /// Within an item.
  int64_t panel_offset(Extent depth, int64_t column) const {
    return sizes_.segments * (depth.first * padded_columns_ + depth.count * column);
  }

  Sizes sizes_;
  int64_t panel_width_;
  int64_t padded_columns_;
  int64_t block_depth_;
  int64_t depth_blocks_;
  Grid packed_grid_;
  Grid unpacked_grid_;
};

/// A layer whose result is filled by one product or by several.
std::unique_ptr<Layer> layer_of(std::vector<std::shared_ptr<const Product>> products, int result, int64_t row_length);
std::unique_ptr<Layer> layer_of(std::shared_ptr<const Product> product, int result, int64_t row_length);

/// left[items..., rows..., depth] times right[items..., depth, columns]. `result` is [items..., rows..., columns], and
/// dense with the columns innermost. `left` is float32.
std::shared_ptr<const Product> matrix_product(const View& left, const View& right, const View& result);

}  // namespace transom::kernels::fast
