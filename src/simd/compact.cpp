#include "simd/compact.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/compact.cpp"
#include <hwy/foreach_target.h>
#include "simd/compact-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

using Kind = CompactFormat::Kind;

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

/// How a code becomes a weight. Where a table goes on in steps of one, it is enough to add its first entry.
enum class Decoding : uint8_t { byte_steps, nibble_steps, table, table_less_zero_point };

template <Decoding kHow>
class Decoder : public CodeBlock {
 public:
  static constexpr int kBits = kHow == Decoding::byte_steps ? 8 : 4;
  static constexpr int kCodesInWord = 32 / kBits;

  HWY_INLINE Decoder(const CompactPanel& panel, int64_t index) : CodeBlock(panel, index) {
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) shifts_[j] = kHasSteps ? first_step(j) : zero_point(j);
  }

  /// Calls `visit` with the place of each code in one row of words, its vector of columns, and its unscaled weights.
  template <class Visitor>
  HWY_INLINE void visit_word(int64_t row, const Visitor& visit) const {
    prefetch_ahead(words(row, 0), kWidth * sizeof(int32_t));
    IntegerVector codes[kPanelVectors];
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) codes[j] = hn::LoadU(IntegerTag(), words(row, j));
    HWY_UNROLL(8) for (int place = 0; place < kCodesInWord; ++place) {
      HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
        visit(place, j, decoded(codes[j], j));
        codes[j] = hn::ShiftRight<kBits>(codes[j]);
      }
    }
  }

 private:
  static constexpr bool kHasSteps = kHow == Decoding::byte_steps || kHow == Decoding::nibble_steps;

  HWY_INLINE Vector decoded(IntegerVector codes, int vector) const {
    if (kHasSteps) return hn::ConvertTo(Tag(), hn::And(codes, splat_bits((1 << kBits) - 1))) + shifts_[vector];
    const Vector entry = look_up(table(vector), codes);
    return kHow == Decoding::table ? entry : entry - shifts_[vector];
  }

  Vector shifts_[kPanelVectors];
};

/// Calls `work` with a null pointer to the panel's kind of decoder.
template <class Work>
HWY_INLINE void with_decoder(const CompactFormat& format, const Work& work) {
  using enum Decoding;
  // With AVX-512 a look-up is a single instruction.
  constexpr bool kPrefersTables = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
  if (format.kind == Kind::bytes) return work(static_cast<Decoder<byte_steps>*>(nullptr));
  if (format.fits_bytes && !kPrefersTables) return work(static_cast<Decoder<nibble_steps>*>(nullptr));
  if (format.has_zero_points) return work(static_cast<Decoder<table_less_zero_point>*>(nullptr));
  work(static_cast<Decoder<table>*>(nullptr));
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
    return with_decoder(panel.format,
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
  // Two sums would each wait for their last multiply-add.
  constexpr int kChains = kRows * kPanelVectors == 2 ? 2 : 1;
  const int64_t words = panel.format.block / Codes::kCodesInWord;
  for (int64_t index = 0, at = 0; at < depth; ++index) {
    const Codes block(panel, index);
    Sums<kChains * kRows> sums;
    HWY_UNROLL(16)
    for (int i = 0; i < kChains * kRows * kPanelVectors; ++i) sums[i / kPanelVectors][i % kPanelVectors] = zeros();
    for (int64_t word = 0; word < words; ++word, at += Codes::kCodesInWord) {
      block.visit_word(word, [&](int place, int j, Vector weights) HWY_ATTR {
        HWY_UNROLL(4) for (int i = 0; i < kRows; ++i) {
          Vector& sum = sums[place % kChains * kRows + i][j];
          sum = hn::MulAdd(splat(rows[i][at + place]), weights, sum);
        }
      });
    }
    HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
      const Vector scale = block.scale(j);
      HWY_UNROLL(4)
      for (int i = 0; i < kChains * kRows; ++i)
        totals[i % kRows][j] = hn::MulAdd(sums[i][j], scale, totals[i % kRows][j]);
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
    with_decoder(panel.format,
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
