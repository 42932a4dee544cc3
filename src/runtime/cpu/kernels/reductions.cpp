#include "runtime/cpu/kernels/reductions.h"

#include <algorithm>
#include <cmath>

#include "reference/kernels/dispatch.h"
#include "runtime/cpu/kernels/product.h"
#include "simd/totals.h"
#include "support/checked.h"
#include "support/parallel.h"

namespace transom::kernels::fast {
namespace {

using simd::Total;

/// Totals pieces of the middle axis in parallel, and then joins them. The pieces do not depend on the threads.
class Totals : public Kernel {
 public:
  Totals(Total total, const Place& x, const AxisSplit& split)
      : total_(total),
        x_(x),
        split_(split),
        piece_width_(std::min(split.inner, kWidestPiece)),
        piece_length_(std::max<int64_t>(kPieceSize / piece_width_, 64)) {}

  void run(const Memory& memory) const override {
    const int64_t bands = split_.outer * ceil_div(split_.inner, piece_width_);
    const int64_t pieces = ceil_div(split_.length, piece_length_);
    const int64_t cost = std::min(piece_length_, split_.length) * piece_width_ / 2 + 32;
    if (pieces == 1) {
      return parallel_for(bands, cost, [&](int64_t begin, int64_t end) {
        std::array<double, 2 * kWidestPiece> totals;
        for (int64_t band = begin; band < end; ++band) {
          total_piece(memory, band, 0, totals.data());
          conclude_band(memory, band, totals.data());
        }
      });
    }
    const int64_t pitch = 2 * piece_width_;
    const Scratch<double> partial(bands * pieces * pitch);
    parallel_for(bands * pieces, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) total_piece(memory, i / pieces, i % pieces, &partial[i * pitch]);
    });
    parallel_for(bands, pieces * pitch, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin; band < end; ++band) {
        double* totals = &partial[band * pieces * pitch];
        for (int64_t piece = 1; piece < pieces; ++piece) join(totals + piece * pitch, columns_of(band).count, totals);
        conclude_band(memory, band, totals);
      }
    });
  }

 protected:
  /// Writes the results at `index`. For moments, the totals are of the distances from `origin`.
  virtual void conclude(const Memory& memory, int64_t index, double origin, double total, double squares) const = 0;
  double length() const { return static_cast<double>(split_.length); }

 private:
  static constexpr int64_t kWidestPiece = 512;
  static constexpr int64_t kPieceSize = 8192;

  int64_t bands_in_row() const { return (split_.inner + piece_width_ - 1) / piece_width_; }
  Extent columns_of(int64_t band) const { return Extent::piece(band % bands_in_row(), piece_width_, split_.inner); }
  const float* first_row(const Memory& memory, int64_t band) const {
    return memory.floats(x_) + band / bands_in_row() * split_.length * split_.inner + columns_of(band).first;
  }

  void total_piece(const Memory& memory, int64_t band, int64_t piece, double* totals) const {
    const Extent rows = Extent::piece(piece, piece_length_, split_.length);
    const float* origins = first_row(memory, band);
    simd::total_columns(
        total_, {origins + rows.first * split_.inner, rows.count, split_.inner, columns_of(band).count, origins},
        totals, totals + piece_width_);
  }

  void join(const double* more, int64_t count, double* totals) const {
    for (int64_t i = 0; i < count; ++i) {
      if (total_ == Total::max || total_ == Total::min) {
        totals[i] = total_ == Total::max ? greater_of(totals[i], more[i]) : lesser_of(totals[i], more[i]);
      } else {
        totals[i] += more[i];
        if (total_ == Total::moments) totals[piece_width_ + i] += more[piece_width_ + i];
      }
    }
  }

  void conclude_band(const Memory& memory, int64_t band, const double* totals) const {
    const Extent columns = columns_of(band);
    const float* origins = first_row(memory, band);
    const int64_t first = band / bands_in_row() * split_.inner + columns.first;
    for (int64_t i = 0; i < columns.count; ++i)
      conclude(memory, first + i, origins[i], totals[i], total_ == Total::moments ? totals[piece_width_ + i] : 0);
  }

  Total total_;
  Place x_;
  AxisSplit split_;
  int64_t piece_width_;
  int64_t piece_length_;
};

class Reduction final : public Totals {
 public:
  Reduction(ReduceFn fn, const Place& x, const AxisSplit& split, const Place& result)
      : Totals(fn == ReduceFn::max   ? Total::max
               : fn == ReduceFn::min ? Total::min
                                     : Total::sum,
               x, split),
        averages_(fn == ReduceFn::mean),
        result_(result) {}

 private:
  void conclude(const Memory& memory, int64_t index, double /*origin*/, double total,
                double /*squares*/) const override {
    memory.floats(result_)[index] = static_cast<float>(averages_ ? total / length() : total);
  }

  bool averages_;
  Place result_;
};

class Moments final : public Totals {
 public:
  Moments(const Place& x, const AxisSplit& split, std::optional<double> epsilon, const Place& mean, const Place& spread)
      : Totals(Total::moments, x, split), epsilon_(epsilon), mean_(mean), spread_(spread) {}

 private:
  void conclude(const Memory& memory, int64_t index, double origin, double total, double squares) const override {
    const double offset = total / length();
    const double variance = greater_of(squares / length() - offset * offset, 0.0);
    memory.floats(mean_)[index] = static_cast<float>(origin + offset);
    memory.floats(spread_)[index] = static_cast<float>(epsilon_ ? 1 / std::sqrt(variance + *epsilon_) : variance);
  }

  std::optional<double> epsilon_;
  Place mean_;
  Place spread_;
};

class LayerNorm final : public Kernel {
 public:
  LayerNorm(const Place& x, const AxisSplit& split, double epsilon, std::vector<Place> affine, const Place& result)
      : x_(x), split_(split), epsilon_(epsilon), affine_(std::move(affine)), result_(result) {}

  void run(const Memory& memory) const override {
    const int64_t length = split_.length;
    const float* const gains = affine_.empty() ? nullptr : memory.floats(affine_[0]);
    const float* const shifts = affine_.empty() ? nullptr : memory.floats(affine_[1]);
    parallel_for(split_.outer, length + 64, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * length; at < end * length; at += length)
        simd::normalize_line(memory.floats(x_) + at, length, epsilon_, gains, shifts, memory.floats(result_) + at);
    });
  }

 private:
  Place x_;
  AxisSplit split_;
  double epsilon_;
  std::vector<Place> affine_;
  Place result_;
};

class Softmax final : public Kernel {
 public:
  Softmax(const Place& x, const AxisSplit& split, const Place& result) : x_(x), split_(split), result_(result) {}

  void run(const Memory& memory) const override {
    const int64_t length = split_.length;
    parallel_for(split_.outer, 2 * length + 64, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        simd::softmax(memory.floats(x_) + row * length, length, memory.floats(result_) + row * length);
    });
  }

 private:
  Place x_;
  AxisSplit split_;
  Place result_;
};

}  // namespace

std::unique_ptr<Kernel> reduction(ReduceFn fn, const Place& x, const AxisSplit& split, const Place& result) {
  return std::make_unique<Reduction>(fn, x, split, result);
}

std::unique_ptr<Kernel> moments(const Place& x, const AxisSplit& split, std::optional<double> epsilon,
                                const Place& mean, const Place& spread) {
  return std::make_unique<Moments>(x, split, epsilon, mean, spread);
}

std::unique_ptr<Kernel> layer_norm(const Place& x, const AxisSplit& split, double epsilon, std::vector<Place> affine,
                                   const Place& result) {
  return std::make_unique<LayerNorm>(x, split, epsilon, std::move(affine), result);
}

std::unique_ptr<Kernel> softmax(const Place& x, const AxisSplit& split, const Place& result) {
  return std::make_unique<Softmax>(x, split, result);
}

}  // namespace transom::kernels::fast
