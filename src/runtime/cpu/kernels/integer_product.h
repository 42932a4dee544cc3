#pragma once

#include "runtime/cpu/kernels/windows.h"
#include "simd/integer_tiles.h"

namespace transom::kernels::fast {

/// Activations as unsigned bytes. Each stands for `scale * (byte - zero_point)`, both of which are float32 scalars.
struct Bytes {
  View bytes;
  View scale;
  View zero_point;
};

/// Filters of bytes, in the panels that `simd::IntegerStrip` takes.
class IntegerFilters {
 public:
  /// Where a weight's elements go: `offsets` is [segment][depth], within each column.
  struct Arrangement {
    int64_t columns;
    int64_t column_stride;
    int64_t segments;
    Ints offsets;
  };

  /// Null unless the weight is quantized with one scale, or one for each column, and the processor has integer kernels.
  static std::shared_ptr<const IntegerFilters> of(const Tensor& weight, const Arrangement& arrangement);

  IntegerFilters(int64_t columns, int64_t segments, int64_t depth);

  int64_t depth() const { return depth_; }
  int64_t byte_size() const { return panel_count_ * panel_bytes_; }
  bool has_zero_points() const { return has_zero_points_; }
  /// Without its rows.
  simd::IntegerStrip strip(int64_t panel) const;

 private:
  int64_t segments_;
  int64_t depth_;
  int64_t dot_depth_ = simd::dot_depth();
  int64_t dots_;
  int64_t panel_count_;
  int64_t panel_bytes_;
  bool has_zero_points_ = false;
  std::vector<int32_t> sums_;
  std::vector<int32_t> zero_points_;
  std::vector<float> scales_;
  std::shared_ptr<std::byte> panels_;
};

/// A convolution in one group, on an image of `x`'s bytes. A matrix product is one with a single tap.
std::unique_ptr<Layer> integer_convolution(const Image& image, const Bytes& x,
                                           std::shared_ptr<const IntegerFilters> filters, const Window& window,
                                           const View& result);

}  // namespace transom::kernels::fast
