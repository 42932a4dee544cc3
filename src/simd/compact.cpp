#include "simd/compact.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/compact.cpp"
#include <hwy/foreach_target.h>
#include "simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

using Kind = CompactFormat::Kind;
constexpr int64_t kWidth = kPanelVectors * kLanes;
constexpr int64_t kTableBytes = kPanelVectors * CompactFormat::kTableSize * sizeof(float);

/// The processor's own prefetching stops at each page.
HWY_INLINE void prefetch_ahead(const void* address, int64_t bytes) {
  constexpr uintptr_t kDistance = 2048;
  for (int64_t at = 0; at < bytes; at += 64)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kDistance + at));
}

/// The entry of the table for the low four bits of each lane.
HWY_INLINE Vector look_up(const float* table, IntegerVector codes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Vector{_mm512_maskz_permutexvar_ps(0xFFFF, codes.raw, load(table).raw)};
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  const __m256 low = _mm256_permutevar8x32_ps(load(table).raw, codes.raw);
  const __m256 high = _mm256_permutevar8x32_ps(load(table + kLanes).raw, codes.raw);
  return Vector{_mm256_blendv_ps(low, high, from_bits(hn::ShiftLeft<28>(codes)).raw)};
#elif HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128
  const IntegerVector bytes = hn::And(codes, splat_bits(15)) * splat_bits(0x04040404) + splat_bits(0x03020100);
  const uint8x16x4_t entries = vld1q_u8_x4(reinterpret_cast<const uint8_t*>(table));
  return Vector(vreinterpretq_f32_u8(vqtbl4q_u8(entries, vreinterpretq_u8_s32(bytes.raw))));
#else
  return hn::GatherIndex(Tag(), table, hn::And(codes, splat_bits(15)));
#endif
}

/// One block of a panel of codes.
template <Kind kKind, bool kHasZeroPoints>
class Block {
 public:
  static constexpr int kCodesInWord = kKind == Kind::nibbles ? 8 : 4;

  HWY_INLINE Block(const CompactPanel& panel, int64_t index)
      : tables_(reinterpret_cast<const float*>(panel.data)),
        scales_(panel.data + kTableBytes + index * kWidth * panel.format.block_bytes()),
        words_(reinterpret_cast<const int32_t*>(scales_ + kWidth * panel.format.header_bytes())),
        has_half_scales_(panel.format.has_half_scales) {}

  HWY_INLINE Vector scale(int vector) const {
    return has_half_scales_ ? load_halves(reinterpret_cast<const Half*>(scales_) + vector * kLanes)
                            : load(reinterpret_cast<const float*>(scales_) + vector * kLanes);
  }

  /// Calls `visit` with the place of each code in one row of words, its vector of columns, and its unscaled weights.
  template <class Visitor>
  HWY_INLINE void visit_word(int64_t word, const Visitor& visit) const {
    const int32_t* const words = words_ + word * kWidth;
    prefetch_ahead(words, kWidth * sizeof(int32_t));
    IntegerVector codes[kPanelVectors];
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) codes[j] = hn::LoadU(IntegerTag(), words + j * kLanes);
    HWY_UNROLL(8) for (int place = 0; place < kCodesInWord; ++place) {
      HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
        const float* const table = tables_ + j * CompactFormat::kTableSize;
        Vector weights = kKind == Kind::nibbles
                             ? look_up(table, codes[j])
                             : hn::ConvertTo(Tag(), hn::And(codes[j], splat_bits(255))) + splat(*table);
        if (kHasZeroPoints) weights = weights - load(reinterpret_cast<const float*>(words_) - kWidth + j * kLanes);
        codes[j] = hn::ShiftRight<32 / kCodesInWord>(codes[j]);
        visit(place, j, weights);
      }
    }
  }

 private:
  const float* tables_;
  const std::byte* scales_;
  const int32_t* words_;
  bool has_half_scales_;
};

/// Calls `work` with a null pointer to the panel's kind of block.
template <class Work>
HWY_INLINE void with_block_type(const CompactFormat& format, const Work& work) {
  if (format.kind == Kind::nibbles) {
    format.has_zero_points ? work(static_cast<Block<Kind::nibbles, true>*>(nullptr))
                           : work(static_cast<Block<Kind::nibbles, false>*>(nullptr));
  } else {
    format.has_zero_points ? work(static_cast<Block<Kind::bytes, true>*>(nullptr))
                           : work(static_cast<Block<Kind::bytes, false>*>(nullptr));
  }
}

template <class Codes>
void widen_codes(const CompactPanel& panel, int64_t first, int64_t depth, int vectors, float* to) {
  const int64_t block_depth = panel.format.block;
  for (int64_t done = 0; done < depth;) {
    const Codes block(panel, (first + done) / block_depth);
    Vector scales[kPanelVectors];
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) scales[j] = block.scale(j);
    for (int64_t at = (first + done) % block_depth; at < block_depth && done < depth;
         at += Codes::kCodesInWord, done += Codes::kCodesInWord) {
      block.visit_word(at / Codes::kCodesInWord, [&](int place, int j, Vector weights) HWY_ATTR {
        if (j < vectors && done + place < depth)
          store(weights * scales[j], to + ((done + place) * vectors + j) * kLanes);
      });
    }
  }
}

void widen_panel(const CompactPanel& panel, int64_t first, int64_t depth, int64_t columns, float* to) {
  const auto vectors = static_cast<int>((columns + kLanes - 1) / kLanes);
  if (panel.format.kind != Kind::halves) {
    return with_block_type(panel.format,
                           [&]<class Codes>(Codes*) HWY_ATTR { widen_codes<Codes>(panel, first, depth, vectors, to); });
  }
  const Half* from = reinterpret_cast<const Half*>(panel.data) + first * kWidth;
  for (int64_t done = 0; done < depth; ++done, from += kWidth) {
    prefetch_ahead(from, kWidth * sizeof(Half));
    for (int j = 0; j < vectors; ++j, to += kLanes) store(load_halves(from + j * kLanes), to);
  }
}

template <int kRows>
using Sums = Vector[kRows][kPanelVectors];

template <int kRows>
HWY_INLINE void add_halves(const float* const* rows, int64_t depth, const Half* from, Sums<kRows>& sums) {
  for (int64_t at = 0; at < depth; ++at, from += kWidth) {
    prefetch_ahead(from, kWidth * sizeof(Half));
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
      const Vector weights = load_halves(from + j * kLanes);
      HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(splat(rows[i][at]), weights, sums[i][j]);
    }
  }
}

template <int kRows, class Codes>
HWY_NOINLINE void add_codes(const float* const* rows, int64_t depth, const CompactPanel& panel, Sums<kRows>& totals) {
  const int64_t words = panel.format.block / Codes::kCodesInWord;
  for (int64_t index = 0, at = 0; at < depth; ++index) {
    const Codes block(panel, index);
    Sums<kRows> sums;
    HWY_UNROLL(16) for (int i = 0; i < kRows * kPanelVectors; ++i) sums[i / kPanelVectors][i % kPanelVectors] = zeros();
    for (int64_t word = 0; word < words; ++word, at += Codes::kCodesInWord) {
      block.visit_word(word, [&](int place, int j, Vector weights) HWY_ATTR {
        HWY_UNROLL(4)
        for (int i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(splat(rows[i][at + place]), weights, sums[i][j]);
      });
    }
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
      const Vector scale = block.scale(j);
      HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) totals[i][j] = hn::MulAdd(sums[i][j], scale, totals[i][j]);
    }
  }
}

template <int kRows>
void multiply_rows(const Rows& rows, int64_t depth, const CompactPanel& panel, const Patch& patch,
                   const Finish& finish) {
  Sums<kRows> sums;
  HWY_UNROLL(16) for (int i = 0; i < kRows * kPanelVectors; ++i) sums[i / kPanelVectors][i % kPanelVectors] = zeros();
  if (panel.format.kind == Kind::halves) {
    add_halves<kRows>(rows.table, depth, reinterpret_cast<const Half*>(panel.data), sums);
  } else {
    with_block_type(panel.format,
                    [&]<class Codes>(Codes*) HWY_ATTR { add_codes<kRows, Codes>(rows.table, depth, panel, sums); });
  }
  HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
    if (j * kLanes >= patch.columns) break;
    const Finisher store_finished(finish, patch.first_column + j * kLanes, patch.columns - j * kLanes);
    HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) store_finished(sums[i][j], patch.result, patch.starts[i]);
  }
}

void multiply_compact(const Rows& rows, int64_t depth, const CompactPanel& panel, const Patch& patch,
                      const Finish& finish) {
  static constexpr decltype(&multiply_rows<1>) kKernels[kMostCompactRows] = {multiply_rows<1>, multiply_rows<2>,
                                                                             multiply_rows<3>, multiply_rows<4>};
  kKernels[rows.count - 1](rows, depth, panel, patch, finish);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(widen_panel);
void widen_panel(const CompactPanel& panel, int64_t first, int64_t depth, int64_t columns, float* to) {
  HWY_DYNAMIC_DISPATCH(widen_panel)(panel, first, depth, columns, to);
}

HWY_EXPORT(multiply_compact);
void multiply_compact(const Rows& rows, int64_t depth, const CompactPanel& panel, const Patch& patch,
                      const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_compact)(rows, depth, panel, patch, finish);
}

}  // namespace transom::kernels::simd
#endif
