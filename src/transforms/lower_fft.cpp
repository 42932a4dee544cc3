#include "transforms/lower_fft.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "compose/integers.h"
#include "tensor/cast.h"

namespace transom {
namespace {

using std::numbers::pi;

// The longest transforms that are one product. Tables for fixed lengths go into the file, so they are kept smaller.
constexpr int64_t kLongestFixed = 1024;
constexpr int64_t kLongestFlexible = 2048;

bool is_short(const Dim& length) {
  return length.is_constant() ? length.value() <= kLongestFixed : proves(less_equal(length, kLongestFlexible));
}

/// The largest factor that is at most the square root, or 1.
int64_t balanced_factor(int64_t n) {
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return factor;
}

Value rotation(Builder& b, Value angle, Value size) {
  return b.complex(b.mul(b.cos(angle), size), b.mul(b.sin(angle), size));
}

Value power_of(Builder& b, DType dtype, const Dim& length, double exponent) {
  if (exponent == 0) return b.scalar(dtype, 1);
  const Value base = b.scalar(dtype, length);
  return b.div(1, exponent == -1 ? base : b.sqrt(base));
}

/// 2 for the points of a half spectrum that also stand for their mirror image, and 1 for the others.
Value mirror_weights(Builder& b, DType dtype, const Dim& points, const Dim& length) {
  const Value at = b.iota(points);
  return b.add(b.cast(b.logical_and(b.greater(at, 0), b.less(b.mul(at, 2), length)), dtype), 1);
}

}  // namespace

Value FftLowering::table(Builder& b, const Roots& roots, DType dtype) {
  const double turn = roots.inverse ? 2 * pi : -2 * pi;
  const Shape sizes{roots.rows, roots.columns, roots.length};
  if (!sizes.is_constant()) {
    // Reducing j k in integers keeps the angle small, and so accurate.
    const Value steps = b.mod(b.mul(b.unsqueeze(b.iota(roots.rows), 1), b.iota(roots.columns)), roots.length);
    Value size = power_of(b, dtype, roots.length, roots.exponent);
    if (const auto axis = roots.mirrored_axis)
      size = b.mul(size, b.along_axis(mirror_weights(b, dtype, sizes[*axis], roots.length), *axis, 2));
    return rotation(b, b.mul(b.cast(steps, dtype), b.div(turn, b.scalar(dtype, roots.length))), size);
  }

  const auto [entry, is_new] =
      tables_.try_emplace({sizes.values(), roots.inverse, roots.exponent, roots.mirrored_axis.value_or(-1), dtype});
  if (is_new) {
    const Ints shape = sizes.first(2).values();
    const int64_t length = roots.length.value();
    const double scale = std::pow(static_cast<double>(length), roots.exponent);
    std::vector<double> cosines;
    std::vector<double> sines;
    for (int64_t j = 0; j < shape[0]; ++j) {
      for (int64_t k = 0; k < shape[1]; ++k) {
        const int64_t point = roots.mirrored_axis == 0 ? j : k;
        const double size = roots.mirrored_axis && point > 0 && 2 * point < length ? 2 * scale : scale;
        const int64_t step = j * k % length;
        const double angle = turn * static_cast<double>(step) / static_cast<double>(length);
        cosines.push_back(size * std::cos(angle));
        sines.push_back(2 * step % length == 0 ? 0 : size * std::sin(angle));
      }
    }
    entry->second = {tensor_of(dtype, shape, std::move(cosines)), tensor_of(dtype, shape, std::move(sines))};
  }
  return b.complex(b.constant(entry->second.first), b.constant(entry->second.second));
}

/// For one of the last two axes of a complex `x` of rank 2 or more. The result is complex, whatever the kind.
Value FftLowering::direct(Builder& b, const Fft& fft, Value x) {
  // Zeros that would be filled in add nothing, so the table just has fewer entries.
  const Dim read = min(x.dim(fft.axis), fft.points_read());
  x = b.slice(x, fft.axis, 0, read);
  const bool last = fft.axis == x.rank() - 1;
  Roots roots{read, fft.points_written(), fft.length, fft.inverse, fft.exponent(), std::nullopt};
  if (!last) std::swap(roots.rows, roots.columns);
  if (fft.kind == FftKind::to_real) roots.mirrored_axis = last ? 0 : 1;
  const Value matrix = table(b, roots, real_dtype(x.dtype()));
  return last ? b.matmul(x, matrix) : b.matmul(matrix, x);
}

/// Cooley and Tukey's step, on x of [lines, first * second].
Value FftLowering::factored(Builder& b, const Fft& fft, Value x, const Dim& first, const Dim& second) {
  const auto along = [&](int64_t axis, Value grid) {
    const Fft part{FftKind::complex, axis, grid.dim(axis), fft.inverse, fft.divisor};
    return part.length.is_constant() ? b.build(part, {grid}) : direct(b, part, grid);
  };
  const Value twiddles = table(b, {first, second, fft.length, fft.inverse, 0, std::nullopt}, real_dtype(x.dtype()));
  const Value grid = along(2, b.mul(along(1, b.reshape(x, {x.dim(0), first, second})), twiddles));
  return b.reshape(b.transpose(grid, {0, 2, 1}), x.shape());
}

/// Bluestein's method, on x of [lines, length]: since 2jk = j² + k² - (k - j)², the transform is a convolution.
Value FftLowering::convolved(Builder& b, const Fft& fft, Value x) {
  const Dim& n = fft.length;
  const DType dtype = real_dtype(x.dtype());
  // Sizes have no square root, so the first factor only follows the length roughly.
  const Dim first = min(floor_div(n, 32) + 8, 1024);
  const Dim second = ceil_div(2 * n - 1, first);
  const Dim padded =
      n.is_constant() ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n.value()))) : first * second;

  const auto transform = [&](Value signal, bool inverse) {
    const Fft whole{FftKind::complex, 1, padded, inverse, FftDivisor::root_of_length};
    return padded.is_constant() ? b.build(whole, {signal}) : factored(b, whole, signal, first, second);
  };
  const auto chirp = [&](Value at, bool inverse, Value size) {
    const Value steps = compose::multiply_modulo(b, at, at, 2 * n, largest_integer_);
    check(static_cast<bool>(steps), "a transform of up to {} points is too long for this target's integers",
          n.range().highest);
    return rotation(b, b.mul(b.cast(steps, dtype), b.div(inverse ? pi : -pi, b.scalar(dtype, n))), size);
  };
  const Value one = b.scalar(dtype, 1);
  const Value distance = b.min(b.min(b.iota(padded), b.sub(padded, b.iota(padded))), n);
  const Value filter = transform(b.unsqueeze(chirp(distance, !fft.inverse, one), 0), false);
  const Shape none{0, 0};
  const Value signal =
      b.build(Pad{PadMode::constant, none, {0, padded - n}}, {b.mul(x, chirp(b.iota(n), fft.inverse, one))});
  const Value mixed = b.slice(transform(b.mul(transform(signal, false), filter), true), 1, 0, n);
  const Value size = b.mul(b.sqrt(b.scalar(dtype, padded)), power_of(b, dtype, n, fft.exponent()));
  return b.mul(mixed, chirp(b.iota(n), fft.inverse, size));
}

Value FftLowering::lower(Builder& b, const Fft& fft, Value x) {
  const auto finish = [&](Value result) { return fft.kind == FftKind::to_real ? b.real(result) : result; };
  const int64_t last = x.rank() - 1;
  if (is_short(fft.length) && x.rank() >= 2 && fft.axis >= last - 1) {
    return finish(direct(b, fft, b.cast(x, complex_dtype(x.dtype()))));
  }

  // Anything else is done on a matrix with one line in each row.
  const Value moved = b.move_axis(x, fft.axis, last);
  const Shape others = moved.shape().first(last);
  Value lines = b.reshape(moved, {others.product(), moved.dim(last)});
  Fft rows = fft;
  rows.axis = 1;
  if (is_short(fft.length)) {
    lines = b.build(rows, {lines});
  } else {
    const Dim read = min(lines.dim(1), fft.points_read());
    lines = b.slice(lines, 1, 0, read);
    if (fft.kind == FftKind::to_real)
      lines = b.mul(lines, b.cast(mirror_weights(b, real_dtype(x.dtype()), read, fft.length), x.dtype()));
    lines = b.cast(b.pad_axis(lines, 1, 0, fft.length - read), complex_dtype(x.dtype()));
    const int64_t factor = fft.length.is_constant() ? balanced_factor(fft.length.value()) : 1;
    lines = factor > 1 ? factored(b, rows, lines, factor, floor_div(fft.length, factor)) : convolved(b, rows, lines);
    lines = finish(b.slice(lines, 1, 0, fft.points_written()));
  }
  return b.move_axis(b.reshape(lines, others.followed_by({fft.points_written()})), last, fft.axis);
}

}  // namespace transom
