// Highway and older compilers do not know the dot products, so they are written as instructions. Every processor that
// has them also has the instruction set around them.

#include "simd/integer_tiles.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/integer_tiles.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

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

bool has_dot_products() {
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  __get_cpuid_count(7, HWY_TARGET == HWY_AVX2 ? 1 : 0, &a, &b, &c, &d);
  return ((HWY_TARGET == HWY_AVX2 ? a >> 4 : c >> 11) & 1) != 0;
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

bool has_dot_products() {
#ifdef __linux__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return true;  // All of Apple's Macs have them.
#endif
}
#else
constexpr int32_t kLeftBias = 0;

HWY_INLINE IntegerVector dot(IntegerVector sums, IntegerVector /*left*/, IntegerVector /*right*/) { return sums; }
bool has_dot_products() { return false; }
#endif

constexpr int64_t kDotBytes = kPanelVectors * kLanes * kDotDepth;

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_integer_tile(const IntegerStrip& strip, const Patch& patch, const Finish& finish,
                                        int64_t row, uintptr_t ahead, uintptr_t ahead_step) {
  const auto load_integers = [](const void* from)
                                 HWY_ATTR { return hn::LoadU(IntegerTag(), static_cast<const int32_t*>(from)); };
  IntegerVector sums[kRows][kVectors];
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    const IntegerVector start =
        load_integers(strip.columns.sums + j * kLanes) * splat_bits(kLeftBias - strip.zero_point);
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) sums[i][j] = start;
  }
  const int8_t* panel = strip.panel;
  for (int64_t segment = 0; segment < strip.segments; ++segment) {
    const uint8_t* rows[kRows];
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) rows[i] = strip.table[segment * strip.rows + row + i];
    for (int64_t at = 0, end = strip.dots * kDotDepth; at < end;
         at += kDotDepth, panel += kDotBytes, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      IntegerVector right[kVectors];
      HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) right[j] = load_integers(panel + j * kLanes * kDotDepth);
      HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
        int32_t bytes;
        std::memcpy(&bytes, rows[i] + at, sizeof(bytes));
        const IntegerVector left = splat_bits(bytes);
        HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) sums[i][j] = dot(sums[i][j], left, right[j]);
      }
    }
  }
  float* const result = patch.result;
  const int32_t* const row_sums = strip.row_sums;
  int64_t starts[kRows];
  std::copy_n(patch.starts + row, kRows, starts);
  HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) {
    const Finisher store_finished(finish, patch.first_column + j * kLanes,
                                  j + 1 < kVectors ? kLanes : patch.columns - j * kLanes);
    const Vector scale = load(strip.columns.scales + j * kLanes) * splat(strip.scale);
    const IntegerVector zero_points = load_integers(strip.columns.zero_points + j * kLanes);
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
      const IntegerVector sum =
          row_sums != nullptr ? sums[i][j] - zero_points * splat_bits(row_sums[row + i]) : sums[i][j];
      store_finished(hn::ConvertTo(Tag(), sum) * scale, result, starts[i]);
    }
  }
}

template <int kVectors>
void multiply_integer_tiles(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  if constexpr (kVectors > 1) {
    if (patch.columns <= (kVectors - 1) * kLanes) return multiply_integer_tiles<kVectors - 1>(strip, patch, finish);
  }
  static constexpr decltype(&multiply_integer_tile<1, kVectors>) kTiles[] = {
      multiply_integer_tile<1, kVectors>, multiply_integer_tile<2, kVectors>, multiply_integer_tile<3, kVectors>,
      multiply_integer_tile<4, kVectors>, multiply_integer_tile<5, kVectors>, multiply_integer_tile<6, kVectors>};
  // The tiles share the prefetching of the next panel, which follows this one.
  const int64_t steps = strip.segments * strip.dots;
  const int64_t tiles = (strip.rows + kTileRows - 1) / kTileRows;
  const int64_t step = std::min<int64_t>((kDotBytes + tiles - 1) / tiles, 64);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(strip.panel) + steps * kDotBytes;
  for (int64_t row = 0, rows = 0; row < strip.rows; row += rows, ahead += step * steps) {
    rows = tile_rows(strip.rows - row);
    kTiles[rows - 1](strip, patch, finish, row, ahead, step);
  }
}

void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  multiply_integer_tiles<kPanelVectors>(strip, patch, finish);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(has_dot_products);
bool has_dot_products() { return HWY_DYNAMIC_DISPATCH(has_dot_products)(); }

HWY_EXPORT(multiply_integer_strip);
void multiply_integer_strip(const IntegerStrip& strip, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_integer_strip)(strip, patch, finish);
}

}  // namespace transom::kernels::simd
#endif
