#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace transom {

/// IEEE binary16, for storage only. Conversion rounds to nearest, ties to even.
class Half {
 public:
  static constexpr double kMax = 65504;
  static constexpr double kSmallest = 0x1p-24;
  /// Below this there are fewer digits.
  static constexpr double kSmallestNormal = 0x1p-14;
  /// Up to here every whole number is exact.
  static constexpr double kLargestWhole = 2048;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    uint32_t half = 0;
    if (magnitude >= 0x47800000) {
      half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
      // Adding 0.5 makes the hardware round at the place of the smallest subnormal.
      half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    } else {
      half = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits_ = static_cast<uint16_t>(half | ((word >> 16) & 0x8000));
  }

  explicit operator float() const {
    const uint32_t magnitude = bits_ & 0x7fffU;
    uint32_t word = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    if (magnitude < 0x400) word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(word | (bits_ & 0x8000U) << 16);
  }

 private:
  uint16_t bits_ = 0;
};

// The same conversions for arrays, with the processor's own instructions where it has them.
void narrow_to_halves(const float* from, Half* to, size_t count);
void widen_halves(const Half* from, float* to, size_t count);

/// The upper half of a float, for storage only.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits_ = static_cast<uint16_t>(is_nan ? 0x7fc0 : (word + 0x7fff + ((word >> 16) & 1)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_ = 0;
};

}  // namespace transom
