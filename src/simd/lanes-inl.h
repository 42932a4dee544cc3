// What the code for every instruction set shares. Highway includes this file again for each one.
#if defined(TRANSOM_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_LANES_INL_H
#undef TRANSOM_LANES_INL_H
#else
#define TRANSOM_LANES_INL_H
#endif

#include <algorithm>
#include <cstring>

#include <hwy/highway.h>

#include "simd/tiles.h"
#include "tensor/half.h"

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using IntegerTag = hn::RebindToSigned<Tag>;
using IntegerVector = hn::Vec<IntegerTag>;

constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Tag()));
static_assert(kLanes <= kMostLanes);
/// A tile's sums take this many registers for each of its rows: 24 of 32, or 12 of 16.
constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 || kLanes == 1 ? 4 : 2;

/// Adding this rounds a small number to an integer, which is then in the lowest bits.
constexpr float kRounder = 0x1.8p23F;

/// Of the next tile. One of one or two rows would wait for its own sums, so it shares rows with the one before.
HWY_INLINE int64_t tile_rows(int64_t left) {
  return left == kTileRows + 1 || left == kTileRows + 2 ? 4 : std::min(left, kTileRows);
}

HWY_INLINE Vector splat(float x) { return hn::Set(Tag(), x); }
HWY_INLINE Vector zeros() { return hn::Zero(Tag()); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, Tag(), to); }
HWY_INLINE IntegerVector bits_of(Vector x) { return hn::BitCast(IntegerTag(), x); }
HWY_INLINE Vector from_bits(IntegerVector x) { return hn::BitCast(Tag(), x); }
HWY_INLINE IntegerVector splat_bits(int32_t x) { return hn::Set(IntegerTag(), x); }

/// Touches no memory past `count` elements. The other lanes are zero.
HWY_INLINE Vector load_first(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
#if HWY_MEM_OPS_MIGHT_FAULT
  float part[kLanes] = {};
  std::memcpy(part, from, count * sizeof(float));
  return load(part);
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#endif
}

HWY_INLINE void store_first(Vector x, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store(x, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  float part[kLanes];
  store(x, part);
  std::memcpy(to, part, count * sizeof(float));
#else
  hn::BlendedStore(x, hn::FirstN(Tag(), count), Tag(), to);
#endif
}

HWY_INLINE Vector load_halves(const Half* from) {
#if HWY_TARGET <= HWY_AVX2 || (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128)
  return hn::PromoteTo(Tag(),
                       hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), reinterpret_cast<const hwy::float16_t*>(from)));
#else
  float wide[kLanes];  // Here Highway's conversion loses infinities.
  for (int64_t i = 0; i < kLanes; ++i) wide[i] = static_cast<float>(from[i]);
  return load(wide);
#endif
}

HWY_INLINE void prefetch_for_writing(const float* address) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("prefetchw %0" : : "m"(*address));  // The compiler does not know that all these processors take it.
#else
  __builtin_prefetch(address, 1);
#endif
}

/// For what is read from one end to the other. The processor's own prefetching stops at each page.
HWY_INLINE void prefetch_ahead(const void* address, int64_t bytes = 1) {
  constexpr uintptr_t kDistance = 2048;
  for (int64_t at = 0; at < bytes; at += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kDistance + at));
}

/// Keeps NaN, as `Min` and `Max` do not on every processor.
HWY_INLINE Vector clamp(Vector x, Vector low, Vector high) {
#if HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128
  return hn::Max(low, hn::Min(high, x));  // These give their second operand unless the first wins.
#else
  return hn::IfThenElse(x < low, low, hn::IfThenElse(x > high, high, x));
#endif
}

/// NaN if either is.
HWY_INLINE Vector greater_of(Vector a, Vector b) { return hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a); }

/// A `Finish` for one vector of columns, with what is the same for every row in registers.
class Finisher {
 public:
  HWY_INLINE Finisher(const Finish& finish, int64_t column, int64_t count)
      : scale_(finish.scale != nullptr ? load_first(finish.scale + column, count) : splat(1)),
        shift_(finish.shift != nullptr ? load_first(finish.shift + column, count) : splat(-0.0F)),
        low_(splat(finish.low)),
        high_(splat(finish.high)),
        slope_(splat(finish.gate.value_or(Line()).slope)),
        offset_(splat(finish.gate.value_or(Line()).offset)),
        is_gated_(finish.gate.has_value()),
        residual_(finish.residual),
        column_(column),
        count_(count) {}

  // These take a part of the row that begins at `start`.

  HWY_INLINE Vector finished(Vector sum, int64_t start) const {
    sum = hn::MulAdd(sum, scale_, shift_);
    if (residual_ != nullptr) sum = sum + load_first(residual_ + start + column_, count_);
    return is_gated_ ? sum * clamp(hn::MulAdd(sum, slope_, offset_), low_, high_) : clamp(sum, low_, high_);
  }
  HWY_INLINE void store(Vector x, float* result, int64_t start) const {
    store_first(x, result + start + column_, count_);
  }
  HWY_INLINE void operator()(Vector sum, float* result, int64_t start) const {
    store(finished(sum, start), result, start);
  }

  /// For the rows of a tile. Each choice is made once for all, since a shallow product spends much of its time here.
  template <int kRows>
  HWY_INLINE void store_rows(Vector (&sums)[kRows], float* result, const int64_t* starts) const {
    if (HWY_UNLIKELY(count_ < kLanes)) {
      HWY_UNROLL(7) for (int i = 0; i < kRows; ++i) (*this)(sums[i], result, starts[i]);
      return;
    }
    HWY_UNROLL(7) for (Vector& sum : sums) sum = hn::MulAdd(sum, scale_, shift_);
    if (residual_ != nullptr) {
      HWY_UNROLL(7) for (int i = 0; i < kRows; ++i) sums[i] = sums[i] + load(residual_ + column_ + starts[i]);
    }
    if (is_gated_) {
      HWY_UNROLL(7) for (Vector& sum : sums) sum = sum * clamp(hn::MulAdd(sum, slope_, offset_), low_, high_);
    } else {
      HWY_UNROLL(7) for (Vector& sum : sums) sum = clamp(sum, low_, high_);
    }
    HWY_UNROLL(7) for (int i = 0; i < kRows; ++i) hn::StoreU(sums[i], Tag(), result + column_ + starts[i]);
  }

 private:
  Vector scale_;
  Vector shift_;
  Vector low_;
  Vector high_;
  Vector slope_;
  Vector offset_;
  bool is_gated_;
  const float* residual_;
  int64_t column_;
  int64_t count_;
};

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
