// Fourier transforms, their windows, and the mel scale.

#include <cmath>
#include <numbers>

#include "compose/windows.h"
#include "formats/onnx/read/table.h"
#include "tensor/cast.h"

namespace transom::onnx {
namespace {

/// A signal's last axis holds a real number, or the two parts of a complex one.
Value from_parts(Builder& b, Value x) {
  check(x.rank() >= 2 && (x.dim(-1) == 1 || x.dim(-1) == 2), "the last axis of {} must have size 1 or 2", x.type());
  const auto part = [&](int index) { return b.pick(precise(b, x), x.rank() - 1, index); };
  return x.dim(-1) == 1 ? part(0) : b.complex(part(0), part(1));
}

Value to_parts(Builder& b, Value x, DType dtype) {
  return b.cast(b.stack(is_complex(x.dtype()) ? Values{b.real(x), b.imag(x)} : Values{x}, x.rank()), dtype);
}

Results dft(OnnxNode& n) {
  Builder& b = n.b;
  Value x = from_parts(b, n.input(0));
  const int64_t given = n.opset() < 20 ? n.integer("axis", 1) : n.optional_input(2) ? n.input_integer(2) : -2;
  const int64_t axis = wrap_axis(given, x.rank() + 1);
  check(axis < x.rank(), "the last axis holds the parts of a number");
  const bool inverse = n.flag("inverse");
  const FftKind kind = !n.flag("onesided") ? FftKind::complex : inverse ? FftKind::to_real : FftKind::from_real;
  const Dim usual = kind == FftKind::to_real ? 2 * (x.dim(axis) - 1) : x.dim(axis);
  const Dim length = n.optional_input(1) ? n.input_size(1, {1, Range::kUnbounded}) : usual;
  if (kind != FftKind::from_real) x = b.cast(x, complex_dtype(x.dtype()));
  const Fft op{kind, axis, length, inverse, inverse ? FftDivisor::length : FftDivisor::one};
  return to_parts(b, b.build(op, {x}), n.input(0).dtype());
}

Results stft(OnnxNode& n) {
  Builder& b = n.b;
  const Value signal = n.input(0).rank() == 2 ? precise(b, n.input(0)) : from_parts(b, n.input(0));
  const Value window = n.optional_input(2) ? b.flatten(precise(b, n.input(2)))
                                           : b.full(real_dtype(signal.dtype()), {n.input_size(3, kAnySize)}, 1);
  if (n.optional_input(2) && n.optional_input(3)) b.unify(window.dim(0), n.input_size(3, kAnySize));
  const Dim hop = n.input_size(1, {1, Range::kUnbounded});
  return to_parts(b, compose::stft(b, signal, window, hop, n.flag("onesided", true)), n.input(0).dtype());
}

/// a0 - a1 cos(t) + a2 cos(2t), over one turn of t.
Value cosine_window(OnnxNode& n, double a0, double a1, double a2) {
  Builder& b = n.b;
  const Dim size = n.input_size(0, kAnySize);
  const DType dtype = n.dtype("output_datatype", DType::f32);
  const Value steps = b.cast(b.iota(size), dtype == DType::f64 ? dtype : DType::f32);
  const Value angle = b.div(b.mul(steps, 2 * std::numbers::pi), n.flag("periodic", true) ? size : size - 1);
  const Value wave = b.sub(a0, b.mul(b.cos(angle), a1));
  return b.cast(a2 == 0 ? wave : b.add(wave, b.mul(b.cos(b.mul(angle, 2)), a2)), dtype);
}

Results hamming_window(OnnxNode& n) {
  if (n.opset() < 29) return cosine_window(n, 25. / 46, 21. / 46, 0);
  return cosine_window(n, n.real("alpha", 0.54F), n.real("beta", 0.46F), 0);
}

/// Triangles whose corners are evenly spaced in mels, each moved down to a whole bin.
Results mel_weight_matrix(OnnxNode& n) {
  constexpr int64_t kMostBins = 1 << 14;
  const int64_t bands = n.input_integer(0);
  const int64_t length = n.input_integer(1);
  check(bands >= 0 && bands <= kMostBins && length >= 0 && length <= kMostBins, "cannot map {} points to {} bands",
        length, bands);
  const auto mels = [&](size_t index) { return 2595 * std::log10(1 + n.input_number(index) / 700); };
  std::vector<double> corners;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double mel = mels(3) + (mels(4) - mels(3)) * static_cast<double>(i) / static_cast<double>(bands + 2);
    const double hertz = 700 * (std::pow(10, mel / 2595) - 1);
    corners.push_back(std::floor(static_cast<double>(length + 1) * hertz / n.input_number(2)));
  }
  std::vector<double> weights;
  for (int64_t bin = 0; bin <= length / 2; ++bin) {
    for (int64_t band = 0; band < bands; ++band) {
      const double offset = static_cast<double>(bin) - corners[band + 1];
      const double side = corners[offset < 0 ? band : band + 2] - corners[band + 1];
      weights.push_back(offset == 0 ? 1 : side == 0 ? 0 : std::max(1 - offset / side, 0.0));
    }
  }
  return n.b.constant(tensor_of(n.dtype("output_datatype", DType::f32), {length / 2 + 1, bands}, weights));
}

constexpr OnnxOp kOps[] = {
    {"DFT", dft},
    {"STFT", stft},
    {"HannWindow", [](OnnxNode& n) -> Results { return cosine_window(n, 0.5, 0.5, 0); }},
    {"HammingWindow", hamming_window},
    {"BlackmanWindow", [](OnnxNode& n) -> Results { return cosine_window(n, 0.42, 0.5, 0.08); }},
    {"MelWeightMatrix", mel_weight_matrix},
};

}  // namespace

Family signal_ops() { return kOps; }

}  // namespace transom::onnx
