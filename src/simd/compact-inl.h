// Reads the panels that `CompactFormat` describes.
#if defined(TRANSOM_COMPACT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_COMPACT_INL_H
#undef TRANSOM_COMPACT_INL_H
#else
#define TRANSOM_COMPACT_INL_H
#endif

#include "simd/compact.h"
#include "simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

constexpr int64_t kWidth = kPanelVectors * kLanes;

/// One block of a panel of codes. `vector` counts vectors of columns.
class CodeBlock {
 public:
  HWY_INLINE CodeBlock(const CompactPanel& panel, int64_t index)
      : tables_(reinterpret_cast<const float*>(panel.data)),
        scales_(reinterpret_cast<const std::byte*>(table(kPanelVectors)) + index * kWidth * panel.format.block_bytes()),
        words_(reinterpret_cast<const int32_t*>(scales_ + kWidth * panel.format.header_bytes())),
        has_half_scales_(panel.format.has_half_scales),
        has_zero_points_(panel.format.has_zero_points) {}

  HWY_INLINE const float* table(int64_t vector) const { return tables_ + vector * CompactFormat::kTableSize; }
  HWY_INLINE const int32_t* words(int64_t row, int64_t vector) const { return words_ + row * kWidth + vector * kLanes; }

  HWY_INLINE Vector scale(int64_t vector) const {
    return has_half_scales_ ? load_halves(reinterpret_cast<const Half*>(scales_) + vector * kLanes)
                            : load(reinterpret_cast<const float*>(scales_) + vector * kLanes);
  }
  HWY_INLINE Vector zero_point(int64_t vector) const {
    return has_zero_points_ ? load(reinterpret_cast<const float*>(words(-1, vector))) : zeros();
  }
  /// The unscaled weight of the code 0.
  HWY_INLINE Vector first_step(int64_t vector) const { return splat(*table(vector)) - zero_point(vector); }

 private:
  const float* tables_;
  const std::byte* scales_;
  const int32_t* words_;
  bool has_half_scales_;
  bool has_zero_points_;
};

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
