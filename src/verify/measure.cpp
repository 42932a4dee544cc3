// A difference counts against the larger of the element's own magnitude and a scale. The work is in choosing that scale
// so that no large value hides an error in the others, while an element that is small by chance is not judged against
// itself.
//
// The scale of a tensor is the root mean square of its nonzero elements, after masks and other values that lie far
// above the rest are set aside, and the largest tenth is cut down. A channel whose values all lie far below those of
// the others is taken for a quantity of its own, such as the score beside a box, and gets its own scale.

#include "verify/measure.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/ops/ops.h"
#include "simd/extremes.h"
#include "tensor/cast.h"
#include "tensor/half.h"

namespace transom {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// An element that is this many times the scale adds no more to the overall figure than that.
constexpr float kMostWeight = 8;

/// The nonzero finite elements of a tensor, by the exponent of their magnitude.
class Histogram {
 public:
  explicit Histogram(std::span<const float> numbers) {
    for (const float number : numbers) {
      Bin& bin = bins_[(std::bit_cast<uint32_t>(number) >> 23) & 0xff];
      bin.count += number != 0 ? 1 : 0;
      bin.squares += static_cast<double>(number) * number;
    }
    end_ = end_below(kInfiniteBin);
    while (set_top_aside()) {
    }
  }

  /// Elements from this magnitude on are set aside.
  float limit() const { return end_ < kInfiniteBin ? std::ldexp(1.0F, end_ - kBias) : kInfinity; }

  double scale() const {
    const int64_t total = count(0, end_);
    int cut = 0;
    for (int64_t below = 0; 10 * below < 9 * total; ++cut) below += bins_[cut].count;
    const double cap = std::ldexp(1.0, 2 * (cut + 1 - kBias));
    double squares = 0;
    for (int i = 0; i < end_; ++i) squares += std::min(bins_[i].squares, cap * static_cast<double>(bins_[i].count));
    return total > 0 ? std::sqrt(squares / static_cast<double>(total)) : 0;
  }

 private:
  struct Bin {
    int64_t count = 0;
    double squares = 0;
  };
  static constexpr int kBias = 127;
  static constexpr int kInfiniteBin = 255;
  /// So many empty bins part an outlier from the rest.
  static constexpr int kGap = 5;
  /// Models mask with -10000 or less.
  static constexpr int kFirstMaskBin = kBias + 13;

  int64_t count(int first, int end) const {
    return std::accumulate(&bins_[first], &bins_[end], int64_t{0},
                           [](int64_t sum, Bin bin) { return sum + bin.count; });
  }
  int end_below(int end) const {
    while (end > 0 && bins_[end - 1].count == 0) --end;
    return end;
  }

  bool set_top_aside() {
    int first = end_;
    while (first > 0 && first - end_below(first) < kGap && end_below(first) > 0) first = end_below(first) - 1;
    const int rest_end = end_below(first);
    const bool is_mask = first >= kFirstMaskBin && end_ - first <= 3;
    if (rest_end == 0 || (!is_mask && count(first, end_) > count(0, rest_end))) return false;
    end_ = rest_end;
    return true;
  }

  std::array<Bin, kInfiniteBin + 1> bins_{};
  int end_ = 0;
};

/// The scale of each channel along one axis, or nothing if they all share that of the tensor.
std::vector<float> channel_scales(std::span<const float> numbers, const AxisSplit& split, float limit, bool is_joined) {
  constexpr int64_t kFewestToTell = 4;
  if (split.length < 2 || (!is_joined && split.outer * split.inner < kFewestToTell)) return {};
  std::vector<float> peaks(split.length);
  std::vector<int64_t> counts(split.length);
  const float* next = numbers.data();
  for (int64_t row = 0; row < split.outer; ++row) {
    for (int64_t channel = 0; channel < split.length; ++channel) {
      for (const float* end = next + split.inner; next != end; ++next) {
        const float size = std::abs(*next) < limit ? std::abs(*next) : 0;
        peaks[channel] = std::max(peaks[channel], size);
        counts[channel] += size != 0 ? 1 : 0;
      }
    }
  }

  // A channel that is mostly zeros, as after a ReLU, may be small by chance.
  const int64_t fullest = std::ranges::max(counts);
  std::vector<int64_t> order;
  for (int64_t channel = 0; channel < split.length; ++channel) {
    if (counts[channel] > 0 && 4 * counts[channel] >= 3 * fullest) order.push_back(channel);
  }
  std::ranges::sort(order, std::greater(), [&](int64_t channel) { return peaks[channel]; });
  const float gap = is_joined ? 4 : 16;
  std::vector<float> scales;
  float scale = kInfinity;
  for (size_t i = 1; i < order.size(); ++i) {
    if (peaks[order[i]] * gap < peaks[order[i - 1]]) {
      scale = peaks[order[i]] / 2;
      scales.resize(split.length, kInfinity);
    }
    if (!scales.empty()) scales[order[i]] = scale;
  }
  return scales;
}

/// What each element of an expected tensor is judged against.
class Scales {
 public:
  Scales(const Tensor& numbers, const MeasureOptions& options) {
    const std::span<const float> all = span_of(numbers);
    const Histogram histogram(all);
    common_ = static_cast<float>(histogram.scale() > 0 ? histogram.scale() : options.scale_of_zeros);
    // The tail of a probability has the absolute error of its logit as its relative error, and is of no consequence.
    if (options.is_half && std::ranges::all_of(all, [](float x) { return x >= 0 && x <= 1; })) {
      common_ = std::max(common_, std::ranges::max(all) / kMostWeight);
      return;
    }
    limit_ = histogram.limit();
    for (int axis = 0; axis < numbers.rank(); ++axis) {
      const AxisSplit split(numbers.shape(), axis);
      const std::vector<float> scales = channel_scales(all, split, limit_, options.is_joined);
      if (scales.empty()) continue;
      own_.resize(all.size(), common_);
      for (size_t i = 0; i < own_.size(); ++i) own_[i] = std::min(own_[i], scales[i / split.inner % split.length]);
    }
  }

  /// Never zero, and large enough that a float32 without all its digits is no error.
  float operator[](size_t index) const { return std::max(own_.empty() ? common_ : own_[index], 1e-34F); }
  bool is_set_aside(float number) const { return !(std::abs(number) < limit_); }

 private:
  float common_ = 0;
  float limit_ = kInfinity;
  std::vector<float> own_;
};

/// Whether half precision has cut off a mask at the lowest float, as converters do.
bool is_saturated_mask(float expected, float actual) {
  return std::abs(expected) >= 1e38F && std::abs(actual) >= Half::kMax / 2 && (expected < 0) == (actual < 0);
}

Distance measure_floats(const Tensor& expected, const Tensor& actual, const MeasureOptions& options) {
  const Scales scales(expected, options);
  const std::span<const float> wanted = span_of(expected);
  const std::span<const float> given = span_of(actual);
  double noise = 0;
  double signal = 0;
  float worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const float allowed = options.allowance.empty() ? 0 : options.allowance[i];
    float difference = std::max(std::abs(wanted[i] - given[i]) - allowed, 0.0F);
    if (!(std::abs(wanted[i]) < 1e38F && std::abs(given[i]) < kInfinity)) {
      const bool is_same = wanted[i] == given[i] || (std::isnan(wanted[i]) && std::isnan(given[i]));
      if (is_same || std::isinf(allowed) || (options.is_half && is_saturated_mask(wanted[i], given[i]))) continue;
      if (!std::isfinite(difference)) return {kInfinity, kInfinity};
    }
    const float size = std::abs(wanted[i]);
    worst = std::max(worst, difference / std::max(size, scales[i]));
    if (scales.is_set_aside(size) && size != 0) continue;
    const double weight = 1.0 / std::max(scales[i], size / kMostWeight);
    noise += difference * weight * difference * weight;
    signal += size * weight * size * weight;
  }
  return {std::sqrt(noise / (signal > 0 ? signal : static_cast<double>(wanted.size()))), worst};
}

Distance measure_integers(const Tensor& expected, const Tensor& actual, const MeasureOptions& options) {
  // A file may give integers as floats, and a cast would hide their fractions.
  const Ints wanted = to_ints(expected);
  const Ints given = to_ints(actual);
  const std::vector<double> exactly = is_float(actual.dtype()) ? to_doubles(actual) : std::vector<double>();
  double differing = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const bool is_same = exactly.empty() ? wanted[i] == given[i] : static_cast<double>(wanted[i]) == exactly[i];
    if (!is_same && (options.allowance.empty() || options.allowance[i] == 0)) ++differing;
  }
  return differing == 0 ? Distance() : Distance{differing / static_cast<double>(wanted.size()), kInfinity};
}

}  // namespace

double Standard::error(const Distance& distance) const {
  return is_half ? std::max(distance.overall, distance.worst / kWorstOverOverall) : distance.worst;
}

Distance measure(const Tensor& expected, const Tensor& actual, const MeasureOptions& options) {
  if (expected.size() == 0) return {};
  if (!is_inexact(expected.dtype())) return measure_integers(expected, actual, options);
  return measure_floats(numbers_of(expected), numbers_of(actual), options);
}

double typical_size(const Tensor& tensor) {
  const Tensor numbers = numbers_of(tensor);
  return Histogram(span_of(numbers)).scale();
}

float peak_of(const Tensor& numbers) {
  const auto [lowest, highest] = kernels::simd::finite_range(numbers.data<float>(), numbers.size());
  return std::max({-lowest, highest, 0.0F});
}

bool is_joined_from_parts(Value output) {
  while (only_moves_data(output.node().op) || output.produced_by<Cast>() != nullptr) {
    const Node& node = output.node();
    if (node.op.as<Concat>() || node.op.as<SliceUpdate>() || node.op.as<ScatterAlong>()) return true;
    output = node.inputs[node.op.as<Select>() != nullptr ? 1 : 0];
  }
  return false;
}

Tensor numbers_of(const Tensor& tensor) {
  return cast(is_complex(tensor.dtype()) ? as_real_pairs(tensor) : tensor, DType::f32);
}

}  // namespace transom
