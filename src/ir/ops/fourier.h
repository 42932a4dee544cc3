#pragma once

#include "ir/graph.h"

namespace transom {

enum class FftKind : uint8_t {
  complex,    ///< complex to complex
  from_real,  ///< gives the first length / 2 + 1 results
  to_real,    ///< takes the first length / 2 + 1 points of a Hermitian signal
};

/// What the result is divided by.
enum class FftDivisor : uint8_t { one, root_of_length, length };

/// A Fourier transform of `length` points along one axis. The operand is cut or zero-filled to the points needed.
struct Fft {
  FftKind kind = FftKind::complex;
  int64_t axis = 0;
  Dim length;
  bool inverse = false;
  FftDivisor divisor = FftDivisor::one;
  TRANSOM_OP("fft_*", kind, axis, length, inverse, divisor);

  Dim points_read() const { return kind == FftKind::to_real ? floor_div(length, 2) + 1 : length; }
  Dim points_written() const { return kind == FftKind::from_real ? floor_div(length, 2) + 1 : length; }
  /// The result is multiplied by the length to this power.
  double exponent() const { return -0.5 * static_cast<int>(divisor); }
};

template <>
std::span<const std::string_view> enum_names<FftKind>();
template <>
std::span<const std::string_view> enum_names<FftDivisor>();

}  // namespace transom
