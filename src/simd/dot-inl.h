// The processor's dot products of bytes. Highway and older compilers do not know them, so they are written as
// instructions. Every processor that has them also has the instruction set around them. An x86 without them multiplies
// pairs of 16-bit numbers instead, which is exact too, and still twice as fast as floats.
#if defined(TRANSOM_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_DOT_INL_H
#undef TRANSOM_DOT_INL_H
#else
#define TRANSOM_DOT_INL_H
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

// `dot` adds to each lane of `sums` the four products of its bytes in `left`, less `kLeftBias`, and in `right`.
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
constexpr int32_t kLeftBias = 0;

HWY_INLINE IntegerVector dot(IntegerVector sums, IntegerVector left, IntegerVector right) {
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(left.raw), "x"(right.raw));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
#endif
  return sums;
}

inline bool has_dot_products() {
  static const bool has_them = [] {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    __get_cpuid_count(7, HWY_TARGET == HWY_AVX2 ? 1 : 0, &a, &b, &c, &d);
    return ((HWY_TARGET == HWY_AVX2 ? a >> 4 : c >> 11) & 1) != 0;
  }();
  return has_them;
}
#elif HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128
constexpr int32_t kLeftBias = 128;

HWY_INLINE IntegerVector dot(IntegerVector sums, IntegerVector left, IntegerVector right) {
  const IntegerVector centered = hn::Xor(left, splat_bits(static_cast<int32_t>(0x80808080)));
#ifdef __ARM_FEATURE_DOTPROD
  sums.raw = vdotq_s32(sums.raw, vreinterpretq_s8_s32(centered.raw), vreinterpretq_s8_s32(right.raw));
#else
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(centered.raw), "w"(right.raw));
#endif
  return sums;
}

inline bool has_dot_products() {
#ifdef __linux__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return true;  // All of Apple's Macs have them.
#endif
}
#else
constexpr int32_t kLeftBias = 0;

HWY_INLINE IntegerVector dot(IntegerVector sums, IntegerVector /*left*/, IntegerVector /*right*/) { return sums; }
inline bool has_dot_products() { return false; }
#endif

// `dot_of_pairs` adds to each lane of `sums` the two products of its halves in `left` and in `right`.
#if HWY_ARCH_X86_64 && HWY_TARGET < HWY_EMU128
constexpr bool kHasPairs = true;
using ShortTag = hn::Repartition<int16_t, IntegerTag>;

HWY_INLINE IntegerVector dot_of_pairs(IntegerVector sums, IntegerVector left, IntegerVector right) {
  IntegerVector unused = sums;
  sums = hn::ReorderWidenMulAccumulate(IntegerTag(), hn::BitCast(ShortTag(), left), hn::BitCast(ShortTag(), right),
                                       sums, unused);
  asm("" : "+v"(sums.raw));  // Or else GCC holds back the additions, and runs out of registers.
  return sums;
}

/// Two signed bytes for each lane.
HWY_INLINE IntegerVector load_pairs(const int8_t* from) {
  return hn::BitCast(IntegerTag(), hn::PromoteTo(ShortTag(), hn::LoadU(hn::Rebind<int8_t, ShortTag>(), from)));
}

/// The two low bytes of each lane, with their signs.
HWY_INLINE IntegerVector low_pairs(IntegerVector bytes) {
  const IntegerVector spread =
      hn::Or(hn::And(hn::ShiftLeft<8>(bytes), splat_bits(0xFF00)), hn::ShiftLeft<24>(hn::ShiftRight<8>(bytes)));
  return hn::BitCast(IntegerTag(), hn::ShiftRight<8>(hn::BitCast(ShortTag(), spread)));
}
#else
constexpr bool kHasPairs = false;

HWY_INLINE IntegerVector dot_of_pairs(IntegerVector sums, IntegerVector /*left*/, IntegerVector /*right*/) {
  return sums;
}
HWY_INLINE IntegerVector load_pairs(const int8_t* /*from*/) { return splat_bits(0); }
HWY_INLINE IntegerVector low_pairs(IntegerVector bytes) { return bytes; }
#endif

HWY_INLINE IntegerVector load_integers(const void* from) {
  return hn::LoadU(IntegerTag(), static_cast<const int32_t*>(from));
}

/// Four bytes, in every lane.
HWY_INLINE IntegerVector splat_bytes(const void* from) {
  int32_t bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  return splat_bits(bytes);
}

/// Stores the low byte of each lane.
HWY_INLINE void store_bytes(IntegerVector x, uint8_t* to) {
  const hn::Rebind<uint8_t, Tag> bytes;
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Tag>(), x)), bytes, to);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
