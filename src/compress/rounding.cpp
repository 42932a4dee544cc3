// Rows are independent, so as many as a panel of the product kernel holds are rounded side by side. For a short block,
// several scales are tried by really rounding with each, feedback included. A whole row's scale is chosen beforehand.
//
// Below 8 bits a scale takes the sign that puts the block's largest element on the longer, negative side of the range.

#include "compress/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "simd/tiles.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/half.h"
#include "weights/methods.h"

namespace transom::compression {
namespace {

namespace simd = kernels::simd;
using Floats = std::vector<float>;

constexpr int64_t kLongestSearchedBlock = 128;
/// The columns that take on the errors of all earlier ones in one product.
constexpr int64_t kStep = 32;

/// With the digits of float16, so that the weight stays the same in either type.
float representable(float scale, DType dtype) {
  if (dtype == DType::f16 && std::abs(scale) < Half::kSmallestNormal)
    return std::copysign(static_cast<float>((std::floor(std::abs(scale) / Half::kSmallest) + 1) * Half::kSmallest),
                         scale);
  constexpr uint32_t kDropped = (1U << 13) - 1;
  return std::abs(scale) < 1e-30F ? 1
                                  : std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + kDropped / 2) & ~kDropped);
}

class Integers {
 public:
  /// Kernels for int8 want a symmetric range.
  explicit Integers(int bits)
      : highest_(static_cast<float>((1 << (bits - 1)) - 1)), lowest_(bits == 8 ? -highest_ : -highest_ - 1) {
    // The fewer the levels, the more it pays to cut off the largest elements.
    const float least = bits == 2 ? 0.5F : bits == 3 ? 0.7F : bits == 4 ? 0.82F : 0.94F;
    const float most = 1 + (bits == 8 ? 0 : 1.2F / -lowest_);
    const int count = bits <= 4 ? 12 : 4;
    for (int i = 0; i < count; ++i)
      factors.push_back(least + (most - least) * static_cast<float>(i) / static_cast<float>(count - 1));
  }

  float nearest(float x) const {
    constexpr float kShift = 0x1.8p23F;  // Adding it drops the fraction.
    return (std::min(std::max(x, lowest_), highest_) + kShift) - kShift;
  }
  static uint8_t code_of(float level) { return static_cast<uint8_t>(static_cast<int>(level)); }
  float usual_scale(float peak, float /*deviation*/) const {
    return lowest_ == -highest_ ? std::abs(peak) / highest_ : peak / lowest_;
  }

  /// The multiples of the usual scale that are tried.
  Floats factors;

 private:
  float highest_;
  float lowest_;
};

class Table {
 public:
  /// Made for rows that are divided by their root mean square.
  Table(const Tensor& matrix, DType dtype, int bits) {
    constexpr int64_t kMostRead = 1 << 18;
    const int64_t columns = matrix.shape()[1];
    Floats sample;
    for (int64_t row = 0; row < matrix.shape()[0]; row += matrix.size() / kMostRead + 1) {
      const std::span numbers(matrix.data<float>() + row * columns, columns);
      const double deviation = std::sqrt(std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0.0) /
                                         static_cast<double>(columns));
      for (const float x : numbers) sample.push_back(deviation > 0 ? static_cast<float>(x / deviation) : 0);
    }
    const Ints shape{1, std::ssize(sample)};
    const Outcome clusters =
        apply(Palettize{.bits = bits}, cast(tensor_from(DType::f32, shape, std::move(sample)), dtype), {});
    for (const double entry : to_doubles(std::get<Palettized>(clusters).tables))
      entries.push_back(static_cast<float>(entry));
    std::ranges::sort(entries);
    for (size_t i = 1; i < entries.size(); ++i) borders_.push_back((entries[i - 1] + entries[i]) / 2);
  }

  float nearest(float x) const { return entries[code_of(x)]; }
  uint8_t code_of(float x) const {
    size_t index = 0;
    for (size_t half = entries.size() / 2; half > 0; half /= 2) index += x > borders_[index + half - 1] ? half : 0;
    return static_cast<uint8_t>(index);
  }
  static float usual_scale(float /*peak*/, float deviation) { return deviation; }

  Floats entries;
  Floats factors{0.85F, 1, 1.15F, 1.35F, 1.7F, 2.4F};

 private:
  Floats borders_;
};

/// Some rows of a weight, held as [column in the order of rounding][row].
template <class Levels>
class Panel {
 public:
  Panel(const Levels& levels, const Feedback& feedback, DType dtype)
      : levels_(levels),
        feedback_(feedback),
        dtype_(dtype),
        columns_(std::ssize(feedback.order)),
        lanes_(simd::panel_width()),
        weights_(columns_ * lanes_),
        errors_(weights_),
        chosen_(weights_),
        targets_(kLongestSearchedBlock * lanes_),
        target_(lanes_) {}

  /// Fills in the rows' codes and scales. Returns the squares of the error and of the result.
  std::pair<double, double> round(const float* rows, int64_t count, int64_t block, uint8_t* codes, float* scales) {
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      for (int64_t k = 0; k < columns_; ++k)
        weights_[k * lanes_ + lane] = lane < count ? rows[lane * columns_ + feedback_.order[k]] : 0;
    }
    double loss = 0;
    for (int64_t first = 0; first < columns_; first += block) {
      const bool is_short = block <= kLongestSearchedBlock;
      if (is_short) gather_errors(first, block, errors_);
      const Floats scale = best_scales(first, block, is_short);
      for (int64_t step = first, size = is_short ? block : kStep; step < first + block; step += size) {
        size = std::min(size, first + block - step);
        if (!is_short) gather_errors(step, size, errors_);
        const Floats losses = round_columns(step, size, scale);
        loss += std::reduce(losses.begin(), losses.begin() + count, 0.0);
      }
      for (int64_t lane = 0; lane < count; ++lane)
        scales[(lane * columns_ + feedback_.order[first]) / block] = scale[lane];
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int64_t k = 0; k < columns_; ++k)
        codes[lane * columns_ + feedback_.order[k]] = levels_.code_of(chosen_[k * lanes_ + lane]);
    }
    return {loss, energy()};
  }

 private:
  /// Adds to `count` rows of `sums` the shares that those columns take of `depth` columns of `errors`.
  void add_shares(int64_t column, int64_t count, int64_t first, int64_t depth, const Floats& errors,
                  float* sums) const {
    if (feedback_.shares.empty() || depth == 0) return;
    const float* rows[kLongestSearchedBlock];
    int64_t starts[kLongestSearchedBlock];
    for (int64_t i = 0; i < count; ++i)
      std::tie(rows[i], starts[i]) = std::pair(&feedback_.shares[(column + i) * columns_], i * lanes_);
    simd::multiply_strip({{rows, count}, first, depth, 1, &errors[first * lanes_], nullptr, true},
                         {sums, starts, 0, lanes_}, {});
  }

  void gather_errors(int64_t first, int64_t count, const Floats& errors) {
    std::copy_n(&weights_[first * lanes_], count * lanes_, targets_.begin());
    add_shares(first, count, 0, first, errors, targets_.data());
  }

  /// What a column is best stored as, after `gather_errors` from `first` on.
  const float* target_of(int64_t first, int64_t column, const Floats& errors) {
    std::copy_n(&targets_[(column - first) * lanes_], lanes_, target_.begin());
    add_shares(column, 1, first, column - first, errors, target_.data());
    return target_.data();
  }

  /// Returns each row's loss.
  Floats round_columns(int64_t first, int64_t count, const Floats& scales, bool feeds_back = true) {
    Floats losses(lanes_);
    Floats inverses(lanes_);
    std::ranges::transform(scales, inverses.begin(), [](float scale) { return 1 / scale; });
    for (int64_t k = first; k < first + count; ++k) {
      const float* weight = &weights_[k * lanes_];
      const float* target = feeds_back ? target_of(first, k, errors_) : weight;
      const float cost = (feeds_back ? feedback_.costs : feedback_.plain_costs)[k];
      float* level = &chosen_[k * lanes_];
      float* error = &errors_[k * lanes_];
      for (int64_t i = 0; i < lanes_; ++i) level[i] = levels_.nearest(target[i] * inverses[i]);
      for (int64_t i = 0; i < lanes_; ++i) error[i] = weight[i] - level[i] * scales[i];
      for (int64_t i = 0; i < lanes_; ++i)
        losses[i] += cost * (target[i] - level[i] * scales[i]) * (target[i] - level[i] * scales[i]);
    }
    return losses;
  }

  Floats usual_scales(int64_t first, int64_t count, bool feeds_back) {
    Floats peaks(lanes_);
    Floats squares(lanes_);
    for (int64_t k = first; k < first + count; ++k) {
      const float* target = feeds_back ? target_of(first, k, errors_) : &weights_[k * lanes_];
      for (int64_t i = 0; i < lanes_; ++i) {
        errors_[k * lanes_ + i] = weights_[k * lanes_ + i] - target[i];
        peaks[i] = std::abs(target[i]) > std::abs(peaks[i]) ? target[i] : peaks[i];
        squares[i] += target[i] * target[i];
      }
    }
    for (int64_t i = 0; i < lanes_; ++i)
      peaks[i] = levels_.usual_scale(peaks[i], std::sqrt(squares[i] / static_cast<float>(count)));
    return peaks;
  }

  Floats best_scales(int64_t first, int64_t count, bool feeds_back) {
    const Floats usual = usual_scales(first, count, feeds_back);
    Floats best(lanes_, 1);
    Floats least(lanes_, std::numeric_limits<float>::infinity());
    Floats scales(lanes_);
    for (const float factor : levels_.factors) {
      std::ranges::transform(usual, scales.begin(), [&](float scale) { return representable(scale * factor, dtype_); });
      const Floats losses = round_columns(first, count, scales, feeds_back);
      for (int64_t i = 0; i < lanes_; ++i) {
        if (losses[i] < least[i]) std::tie(least[i], best[i]) = std::pair(losses[i], scales[i]);
      }
    }
    return best;
  }

  /// The loss of storing zeros.
  double energy() {
    double sum = 0;
    for (int64_t first = 0; first < columns_; first += kStep) {
      gather_errors(first, std::min(kStep, columns_ - first), weights_);
      for (int64_t k = first; k < std::min(first + kStep, columns_); ++k) {
        const float* target = target_of(first, k, weights_);
        sum += feedback_.costs[k] * std::transform_reduce(target, target + lanes_, target, 0.0F);
      }
    }
    return sum;
  }

  const Levels& levels_;
  const Feedback& feedback_;
  DType dtype_;
  int64_t columns_;
  int64_t lanes_;
  Floats weights_;
  Floats errors_;
  Floats chosen_;
  Floats targets_;
  Floats target_;
};

struct Codes {
  Tensor codes;
  Tensor scales;
  double loss;
};

template <class Levels>
Codes round_to(const Levels& levels, const Tensor& matrix, DType dtype, DType code_type, int64_t block,
               const Feedback& feedback) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const int64_t lanes = simd::panel_width();
  Tensor codes(code_type, matrix.shape());
  Tensor scales(DType::f32, {rows, columns / block});
  auto* code = codes.mutable_data<uint8_t>();
  auto* scale = scales.mutable_data<float>();
  std::vector<std::pair<double, double>> squares((rows + lanes - 1) / lanes);
  parallel_for(std::ssize(squares), 100 * lanes * columns, [&](int64_t begin, int64_t end) {
    Panel<Levels> panel(levels, feedback, dtype);
    for (int64_t row = begin * lanes; row < end * lanes; row += lanes)
      squares[row / lanes] = panel.round(matrix.data<float>() + row * columns, std::min(lanes, rows - row), block,
                                         code + row * columns, scale + row * columns / block);
  });
  double loss = 0;
  double energy = 0;
  for (const auto& part : squares) std::tie(loss, energy) = std::pair(loss + part.first, energy + part.second);
  return {codes, cast(scales, dtype), energy > 0 ? loss / energy : 0};
}

}  // namespace

Rounded round_weight(const Tensor& matrix, DType dtype, const Form& form, const Feedback& feedback) {
  if (form.is_palette) {
    const Table table(matrix, dtype, form.bits);
    const auto [indices, scales, loss] = round_to(table, matrix, dtype, DType::u8, form.block, feedback);
    const Tensor entries = tensor_from(DType::f32, {1, 1, std::ssize(table.entries)}, table.entries);
    return {Palettized{form.bits, indices, cast(entries, dtype), scales}, loss};
  }
  const auto [integers, scales, loss] = round_to(Integers(form.bits), matrix, dtype, DType::i8, form.block, feedback);
  return {Quantized{form.bits, integers, scales,
                    tensor_from(DType::i8, scales.shape(), std::vector<int8_t>(scales.size()))},
          loss};
}

}  // namespace transom::compression
