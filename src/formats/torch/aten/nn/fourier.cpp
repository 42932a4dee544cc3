#include <algorithm>

#include "compose/windows.h"
#include "formats/torch/aten/nn/families.h"

namespace transom::torch {
namespace {

/// A transform over several axes, of which only the last can be to or from real numbers.
struct Transform {
  FftKind kind;
  bool inverse;
  FftDivisor divisor;
  Ints axes;
  /// -1, or no entries, for the length that the operand implies.
  Shape lengths;

  Value apply(Builder& b, Value x) const {
    check(lengths.empty() || lengths.size() == axes.size(), "there are {} sizes for {} axes", lengths.size(),
          axes.size());
    wrap_axes(axes, x.rank());
    const DType dtype = inexact(x.dtype());
    x = b.cast(x, kind == FftKind::from_real ? dtype : complex_dtype(dtype));
    const auto step = [&](size_t i, FftKind step_kind) {
      const int64_t axis = wrap_axis(axes[i], x.rank());
      const Dim implied = step_kind == FftKind::to_real ? 2 * (x.dim(axis) - 1) : x.dim(axis);
      x = b.build(Fft{step_kind, axis, lengths.empty() || lengths[i] == -1 ? implied : lengths[i], inverse, divisor},
                  {x});
    };
    check(!axes.empty() || kind == FftKind::complex, "a real transform needs an axis");
    if (kind == FftKind::from_real) step(axes.size() - 1, kind);
    for (size_t i = axes.size() - (kind == FftKind::complex ? 0 : 1); i-- > 0;) step(i, FftKind::complex);
    if (kind == FftKind::to_real) step(axes.size() - 1, kind);
    return x;
  }
};

/// A norm names the direction that is divided by the length.
FftDivisor divisor_of(Call& c, bool inverse) {
  const std::string norm = c.has("norm") ? c.text("norm") : "backward";
  if (norm == "ortho") return FftDivisor::root_of_length;
  check(norm == "backward" || norm == "forward", "there is no norm \"{}\"", norm);
  return (norm == "backward") == inverse ? FftDivisor::length : FftDivisor::one;
}

template <FftKind kKind, bool kInverse>
Argument transform(Call& c) {
  const int rank = c.self().rank();
  const Shape lengths = c.has("n") ? c.sizes("n") : c.has("s") ? c.sizes("s") : Shape();
  const Ints axes = c.has("dim") ? c.integers("dim") : axis_range(c.has("s") ? -lengths.rank() : -rank, 0);
  return Transform{kKind, kInverse, divisor_of(c, kInverse), axes, lengths}.apply(c.b, c.self());
}

/// The three ops that core ATen has. They number the divisors as we do.
Transform core_transform(Call& c, FftKind kind, bool inverse) {
  const int64_t code = c.integer("normalization");
  check(code >= 0 && code <= 2, "there is no normalization {}", code);
  return {kind, inverse, static_cast<FftDivisor>(code), c.integers("dim"), {}};
}

Argument core_to_real(Call& c) {
  Transform transform = core_transform(c, FftKind::to_real, true);
  transform.lengths = Shape::filled(std::ssize(transform.axes) - 1, -1).followed_by({c.size("last_dim_size")});
  return transform.apply(c.b, c.self());
}

template <bool kInverse>
Argument shift(Call& c) {
  Value x = c.self();
  for (const int64_t axis : c.has("dim") ? wrap_axes(c.integers("dim"), x.rank()) : axis_range(0, x.rank())) {
    x = c.b.rotate(x, axis, kInverse ? ceil_div(x.dim(axis), 2) : floor_div(x.dim(axis), 2));
  }
  return x;
}

template <bool kHalf>
Argument frequencies(Call& c) {
  Builder& b = c.b;
  const Dim n = c.size("n");
  const DType dtype = c.dtype_or(DType::f32);
  const Value at = b.iota(kHalf ? floor_div(n, 2) + 1 : n);
  const Value cycles = kHalf ? at : b.select(b.less(at, ceil_div(n, 2)), at, b.sub(at, n));
  return b.mul(b.cast(cycles, dtype), b.cast(b.div(1, b.mul(c.operand("d", DType::f64), n)), dtype));
}

/// What both short-time transforms are given.
struct Framing {
  Framing(Call& c, DType dtype) : length(c.size("n_fft")) {
    hop = c.optional_size("hop_length").value_or(floor_div(length, 4));
    const Dim width = c.optional_size("win_length").value_or(length);
    c.b.require(less_equal(width, length), "the window is no longer than a frame");
    margin = floor_div(length - width, 2);
    rest = length - width - margin;
    const Value given = c.has("window") ? c.b.reshape(c.tensor("window"), {width}) : c.b.full(dtype, {width}, 1);
    window = c.b.pad_axis(given, 0, margin, rest);
  }

  Dim length;
  Dim hop;
  /// The zeros that bring the window to the length of a frame, before and after it.
  Dim margin;
  Dim rest;
  Value window;
};

Value centred(Call& c, Value x, const Dim& amount) {
  const auto modes = enum_names<PadMode>();
  const auto mode = std::ranges::find(modes, c.text("pad_mode"));
  check(mode != modes.end(), "there is no padding \"{}\"", c.text("pad_mode"));
  const Shape amounts = Shape::filled(x.rank(), 0).with(x.rank() - 1, amount);
  return c.b.pad(x, static_cast<PadMode>(mode - modes.begin()), amounts, amounts);
}

Argument short_time(Call& c) {
  Builder& b = c.b;
  Value x = c.self();
  check(x.rank() == 1 || x.rank() == 2, "needs a signal or a batch of them, got {}", x.type());
  const Framing framing(c, real_dtype(x.dtype()));
  if (c.has("center") && c.flag("center")) {
    x = centred(c, x, floor_div(framing.length, 2));
  } else if (c.has("align_to_window") && c.flag("align_to_window")) {
    x = b.pad_axis(x, x.rank() - 1, framing.margin, framing.rest);
  }
  const bool given_complex = is_complex(x.dtype()) || is_complex(framing.window.dtype());
  const bool onesided = c.has("onesided") ? c.flag("onesided") : !given_complex;
  const FftDivisor divisor = c.flag("normalized") ? FftDivisor::root_of_length : FftDivisor::one;
  const Value spectrum = b.swap_axes(compose::stft(b, x, framing.window, framing.hop, onesided, divisor), -2, -1);
  if (c.has("return_complex") ? c.flag("return_complex") : given_complex) return spectrum;
  return b.stack({b.real(spectrum), b.imag(spectrum)}, spectrum.rank());
}

Argument inverse_short_time(Call& c) {
  Builder& b = c.b;
  const Value spectrum = c.self();
  check(spectrum.rank() == 2 || spectrum.rank() == 3, "needs [batch, bins, frames], got {}", spectrum.type());
  const int64_t axis = spectrum.rank() - 2;
  const Framing framing(c, real_dtype(spectrum.dtype()));
  const Dim& length = framing.length;
  const FftDivisor divisor = c.flag("normalized") ? FftDivisor::root_of_length : FftDivisor::length;
  const Fft inverse{c.flag("return_complex") ? FftKind::complex : FftKind::to_real, axis, length, true, divisor};
  const Value frames = b.build(inverse, {spectrum});
  const Value window = b.unsqueeze(framing.window, 1);

  const Dim covered = length + framing.hop * (frames.dim(-1) - 1);
  const Dim skipped = c.flag("center") ? floor_div(length, 2) : 0;
  const Dim size = c.optional_size("length").value_or(covered - 2 * skipped);
  const Value sum =
      compose::overlap_add(b, b.mul(frames, b.cast(window, frames.dtype())), axis, skipped, size, framing.hop);
  const Value squares = b.expand(b.mul(window, window), {length, frames.dim(-1)});
  const Value envelope = compose::overlap_add(b, squares, 0, skipped, size, framing.hop);
  // A length beyond the last frame is filled with zeros.
  return b.div(sum, b.cast(b.select(b.less(b.iota(size), covered - skipped), envelope, 1), sum.dtype()));
}

#define ONE_AXIS "(self, n=None, dim=-1, norm=None)"
#define TWO_AXES "(self, s=None, dim=[-2, -1], norm=None)"
#define ANY_AXES "(self, s=None, dim=None, norm=None)"

using enum FftKind;

constexpr AtenOp kOps[] = {
    {"fft_fft" ONE_AXIS, transform<complex, false>},
    {"fft_fft2" TWO_AXES, transform<complex, false>},
    {"fft_fftn" ANY_AXES, transform<complex, false>},
    {"fft_ifft" ONE_AXIS, transform<complex, true>},
    {"fft_ifft2" TWO_AXES, transform<complex, true>},
    {"fft_ifftn" ANY_AXES, transform<complex, true>},
    {"fft_rfft" ONE_AXIS, transform<from_real, false>},
    {"fft_rfft2" TWO_AXES, transform<from_real, false>},
    {"fft_rfftn" ANY_AXES, transform<from_real, false>},
    {"fft_irfft" ONE_AXIS, transform<to_real, true>},
    {"fft_irfft2" TWO_AXES, transform<to_real, true>},
    {"fft_irfftn" ANY_AXES, transform<to_real, true>},
    {"fft_hfft" ONE_AXIS, transform<to_real, false>},
    {"fft_hfft2" TWO_AXES, transform<to_real, false>},
    {"fft_hfftn" ANY_AXES, transform<to_real, false>},
    {"fft_ihfft" ONE_AXIS, transform<from_real, true>},
    {"fft_ihfft2" TWO_AXES, transform<from_real, true>},
    {"fft_ihfftn" ANY_AXES, transform<from_real, true>},
    {"_fft_c2c(self, dim, normalization, forward)",
     [](Call& c) -> Argument { return core_transform(c, complex, !c.flag("forward")).apply(c.b, c.self()); }},
    {"_fft_r2c(self, dim, normalization, onesided)",
     [](Call& c) -> Argument {
       return core_transform(c, c.flag("onesided") ? from_real : complex, false).apply(c.b, c.self());
     }},
    {"_fft_c2r(self, dim, normalization, last_dim_size)", core_to_real},
    {"fft_fftshift(self, dim=None)", shift<false>},
    {"fft_ifftshift(self, dim=None)", shift<true>},
    {"fft_fftfreq(n, d=1, dtype=None)", frequencies<false>},
    {"fft_rfftfreq(n, d=1, dtype=None)", frequencies<true>},
    {"stft(self, n_fft, hop_length=None, win_length=None, window=None, normalized=False, onesided:bool=None, "
     "return_complex=None, align_to_window=None)",
     short_time},
    {"stft(self, n_fft, hop_length=None, win_length=None, window=None, center=True, ~pad_mode='reflect', "
     "normalized=False, onesided=None, return_complex=None, align_to_window=None)",
     short_time},
    // Whether the spectrum is one-sided shows in its size, and a real signal is made from the first half either way.
    {"istft(self, n_fft, hop_length=None, win_length=None, window=None, center=True, normalized=False, "
     "~onesided=None, length=None, return_complex=False)",
     inverse_short_time},
};

}  // namespace

Family fourier_ops() { return {"Fourier transforms", kOps}; }

}  // namespace transom::torch
