#pragma once

#include <map>
#include <tuple>

#include "ir/builder.h"

namespace transom {

/// Turns Fourier transforms into matrix products, for targets that have no FFT.
///
/// A short transform is one product with a table of roots of unity: a constant for a fixed length, and computed in
/// the graph otherwise. A long one is factored into two short ones. If its length has no factors, or is not known,
/// it first becomes a convolution of a length that has them.
class FftLowering {
 public:
  explicit FftLowering(int64_t largest_integer) : largest_integer_(largest_integer) {}

  Value lower(Builder& b, const Fft& fft, Value x);

 private:
  /// Entry (j, k) is exp(-2 pi i j k / length), or its conjugate if `inverse`, times length to the `exponent`.
  struct Roots {
    Dim rows;
    Dim columns;
    Dim length;
    bool inverse;
    double exponent;
    /// Rows, or else columns, stand for the points of a half spectrum, and count twice unless they are their own
    /// mirror.
    std::optional<int> mirrored_axis;
  };

  Value table(Builder& b, const Roots& roots, DType dtype);
  Value direct(Builder& b, const Fft& fft, Value x);
  Value factored(Builder& b, const Fft& fft, Value x, const Dim& first, const Dim& second);
  Value convolved(Builder& b, const Fft& fft, Value x);

  int64_t largest_integer_;
  /// Equal tables share their tensors, so that a file holds them once.
  std::map<std::tuple<Ints, bool, double, int, DType>, std::pair<Tensor, Tensor>> tables_;
};

}  // namespace transom
