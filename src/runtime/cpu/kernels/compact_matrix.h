#pragma once

#include <memory>

#include "simd/compact.h"
#include "tensor/tensor.h"

namespace transom::kernels::fast {

/// A right operand in panels that are about as small as its file has it: see `simd::CompactFormat`.
class CompactMatrix {
 public:
  /// `weight` is [depth, columns], or [columns, depth] if `is_transposed`. Null unless it is float16, quantized in
  /// blocks of whole words, or in palettes of 16 entries that each serve whole vectors of columns.
  static std::shared_ptr<const CompactMatrix> of(const Tensor& weight, bool is_transposed);

  CompactMatrix(const simd::CompactFormat& format, int64_t depth, int64_t columns);

  const simd::CompactFormat& format() const { return format_; }
  /// In whole blocks.
  int64_t padded_depth() const { return padded_depth_; }
  int64_t panel_bytes() const { return panel_bytes_; }
  std::byte* panel(int64_t index) const { return panels_.get() + index * panel_bytes_; }

 private:
  simd::CompactFormat format_;
  int64_t padded_depth_;
  int64_t panel_bytes_;
  std::shared_ptr<std::byte> panels_;
};

}  // namespace transom::kernels::fast
