#include "simd/digits.h"

#include "simd/integer_tiles.h"
#include "simd/scratch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/digits.cpp"
#include <hwy/foreach_target.h>
#include "simd/compact-inl.h"
#include "simd/dot-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace transom::kernels::simd::HWY_NAMESPACE {

constexpr int kDots = DigitBlock::kDepth / kDotDepth<uint8_t>;
constexpr int32_t kDigitBias = 32768;
constexpr int32_t kEachByte = 0x01010101;
/// A tile has a sum of integers and one of floats for each vector, so it has half the usual rows.
constexpr int kDigitRows = kTileRows / 2;

void split_digits(const float* row, int64_t blocks, DigitBlock* to) {
  const bool as_bytes = has_dot_products();
  for (const DigitBlock* const end = to + blocks; to != end; ++to, row += DigitBlock::kDepth) {
    // As bits, so that NaN is the greatest.
    IntegerVector greatest = bits_of(splat(1e-30F));
    for (int64_t at = 0; at < DigitBlock::kDepth; at += kLanes)
      greatest = hn::Max(greatest, bits_of(hn::Abs(load(row + at))));
    const Vector size = from_bits(hn::MaxOfLanes(IntegerTag(), greatest));
    const Vector factor = splat(kDigitBias - 1) / size;
    to->scale = hn::GetLane(hn::MulAdd(size, zeros(), size * splat(1.0F / (kDigitBias - 1))));
    for (int64_t at = 0; at < DigitBlock::kDepth; at += kLanes) {
      const IntegerVector digits =
          bits_of(hn::MulAdd(load(row + at), factor, splat(as_bytes ? kRounder + kDigitBias : kRounder)));
      if (as_bytes) {
        auto* const high = reinterpret_cast<uint8_t*>(to->digits) + at;
        store_bytes(hn::ShiftRight<8>(digits), high);
        store_bytes(digits, high + DigitBlock::kDepth);
      } else {
        const hn::Rebind<uint16_t, Tag> shorts;
        hn::StoreU(hn::TruncateTo(shorts, hn::BitCast(hn::RebindToUnsigned<Tag>(), digits)), shorts, to->digits + at);
      }
    }
  }
}

/// The weights that meet one digit block, as signed numbers of the size of T.
template <class T>
struct WeightBlock {
  int32_t words[DigitBlock::kDepth / kDotDepth<T>][kWidth];
  /// What takes the biases of the digits out of a sum.
  int32_t corrections[kWidth];
  float scales[kWidth];
};

/// Gives each of the four low nibbles a byte.
HWY_INLINE IntegerVector spread(IntegerVector nibbles) {
  const IntegerVector pairs = hn::And(nibbles, splat_bits(0xFFFF));
  const IntegerVector halves = hn::And(hn::Or(pairs, hn::ShiftLeft<8>(pairs)), splat_bits(0x00FF00FF));
  return hn::And(hn::Or(halves, hn::ShiftLeft<4>(halves)), splat_bits(0x0F * kEachByte));
}

template <class T>
void unpack_block(const CompactPanel& panel, int64_t first, WeightBlock<T>& to) {
  const CompactFormat& format = panel.format;
  const CodeBlock block(panel, first / format.block);
  const int64_t first_row = first % format.block / format.codes_in_word();
  const bool has_nibbles = format.kind == CompactFormat::Kind::nibbles;
  for (int64_t vector = 0, column = 0; vector < kPanelVectors; ++vector, column += kLanes) {
    store(block.scale(vector), to.scales + column);
    const IntegerVector lift =
        hn::ConvertTo(IntegerTag(), block.first_step(vector) + splat(128)) * splat_bits(kEachByte);
    IntegerVector sums = splat_bits(0);
    HWY_UNROLL(8) for (int i = 0; i < kDots; ++i) {
      const int32_t* const word = block.words(first_row + (has_nibbles ? i / 2 : i), vector);
      prefetch_ahead(word);
      IntegerVector codes = load_integers(word);
      if (has_nibbles) codes = spread(i % 2 == 0 ? codes : hn::ShiftRight<16>(codes));
      const IntegerVector weights = hn::Xor(codes + lift, splat_bits(static_cast<int32_t>(0x80808080)));
      if constexpr (sizeof(T) == 1) {
        hn::StoreU(weights, IntegerTag(), to.words[i] + column);
        sums = dot(sums, splat_bits(static_cast<int32_t>((kLeftBias + 1U) * kEachByte)), weights);
      } else {
        hn::StoreU(low_pairs(weights), IntegerTag(), to.words[2 * i] + column);
        hn::StoreU(low_pairs(hn::ShiftRight<16>(weights)), IntegerTag(), to.words[2 * i + 1] + column);
      }
    }
    hn::StoreU(sums * splat_bits(257 * kLeftBias - kDigitBias), IntegerTag(), to.corrections + column);
  }
}

template <class T, int kRows>
HWY_NOINLINE void multiply_digit_tile(const DigitRows& rows, const WeightBlock<T>* weights, const Patch& patch,
                                      const Finish& finish, int64_t row) {
  constexpr int kSums = kRows * kPanelVectors;
  const int64_t blocks = rows.blocks;
  Vector totals[kSums];
  HWY_UNROLL(12) for (Vector& total : totals) total = zeros();
  for (const DigitBlock *left = rows.data + row * blocks, *end = left + blocks; left != end; ++left, ++weights) {
    IntegerVector sums[kSums];
    HWY_UNROLL(12) for (IntegerVector& sum : sums) sum = splat_bits(0);
    const auto add_products = [&](int64_t first_byte, int at) HWY_ATTR __attribute__((always_inline)) {
      IntegerVector right[kPanelVectors];
      HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) right[j] = load_integers(weights->words[at] + j * kLanes);
      HWY_UNROLL(3) for (int i = 0; i < kRows; ++i) {
        const auto* const digits = reinterpret_cast<const uint8_t*>(left[i * blocks].digits) + first_byte;
        const IntegerVector word = splat_bytes(digits + at * sizeof(int32_t));
        HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
          IntegerVector& sum = sums[i * kPanelVectors + j];
          sum = sizeof(T) == 1 ? dot(sum, word, right[j]) : dot_of_pairs(sum, word, right[j]);
        }
      }
    };
    if constexpr (sizeof(T) == 1) {
      HWY_UNROLL(1) for (int at = 0; at < kDots; ++at) add_products(0, at);
      HWY_UNROLL(12) for (IntegerVector& sum : sums) sum = hn::ShiftLeft<8>(sum);
      HWY_UNROLL(1) for (int at = 0; at < kDots; ++at) add_products(DigitBlock::kDepth, at);
    } else {
      HWY_UNROLL(16) for (int at = 0; at < 2 * kDots; ++at) add_products(0, at);
    }
    HWY_UNROLL(12) for (int k = 0; k < kSums; ++k) {
      const int64_t column = k % kPanelVectors * kLanes;
      if constexpr (sizeof(T) == 1) sums[k] = sums[k] + load_integers(weights->corrections + column);
      const Vector sum = hn::ConvertTo(Tag(), sums[k]);
      totals[k] =
          hn::MulAdd(sum * load(weights->scales + column), splat(left[k / kPanelVectors * blocks].scale), totals[k]);
    }
  }
  HWY_UNROLL(4) for (int j = 0; j < kPanelVectors; ++j) {
    if (j * kLanes >= patch.columns) break;
    const Finisher store_finished(finish, patch.first_column + j * kLanes, patch.columns - j * kLanes);
    HWY_UNROLL(3)
    for (int i = 0; i < kRows; ++i) store_finished(totals[i * kPanelVectors + j], patch.result, patch.starts[row + i]);
  }
}

template <class T>
void multiply_digit_tiles(const DigitRows& rows, const CompactPanel& panel, const Patch& patch, const Finish& finish) {
  static constexpr decltype(&multiply_digit_tile<T, 1>) kTiles[kDigitRows] = {
      multiply_digit_tile<T, 1>, multiply_digit_tile<T, 2>, multiply_digit_tile<T, 3>};
  const Scratch<WeightBlock<T>> weights(rows.blocks);
  for (int64_t i = 0; i < rows.blocks; ++i) unpack_block(panel, i * DigitBlock::kDepth, weights[i]);
  for (int64_t row = 0; row < rows.count; row += kDigitRows)
    kTiles[std::min<int64_t>(rows.count - row, kDigitRows) - 1](rows, weights.data(), patch, finish, row);
}

void multiply_digits(const DigitRows& rows, const CompactPanel& panel, const Patch& patch, const Finish& finish) {
  if constexpr (kHasPairs) {
    if (!has_dot_products()) return multiply_digit_tiles<int16_t>(rows, panel, patch, finish);
  }
  multiply_digit_tiles<uint8_t>(rows, panel, patch, finish);
}

}  // namespace transom::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::kernels::simd {

HWY_EXPORT(split_digits);
void split_digits(const float* row, int64_t blocks, DigitBlock* to) {
  HWY_DYNAMIC_DISPATCH(split_digits)(row, blocks, to);
}

HWY_EXPORT(multiply_digits);
void multiply_digits(const DigitRows& rows, const CompactPanel& panel, const Patch& patch, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_digits)(rows, panel, patch, finish);
}

}  // namespace transom::kernels::simd
#endif
