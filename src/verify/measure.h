#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace transom {

/// Larger numbers are masks, and say nothing of the size of the others.
constexpr double kLeastMask = 1e8;

/// How far a result is from the expected one. docs/verification.md defines the two figures.
struct Distance {
  /// The root mean square of the differences, over that of the expected values. For integers, the share that differ.
  double overall = 0;
  /// The largest difference of one element, over its scale. Infinite for an integer that differs.
  double worst = 0;
};

/// What a result is held to.
struct Standard {
  static Standard single_precision(std::optional<double> tolerance = {}) { return {false, tolerance.value_or(1e-3)}; }
  static Standard half_precision(std::optional<double> tolerance = {}) { return {true, tolerance.value_or(3e-2)}; }

  /// In half precision one element may be this many times as far off as the whole.
  static constexpr double kWorstOverOverall = 5;

  /// The one figure that is compared with the tolerance.
  double error(const Distance& distance) const;

  bool is_half = false;
  double tolerance = 0;
};

/// What is known of an output beyond its values.
struct MeasureOptions {
  bool is_half = false;
  /// Whether the model joins it from parts, which may be different quantities.
  bool is_joined = false;
  /// The scale to use if the expected values are all zero.
  double scale_of_zeros = 0;
  /// For each element, a difference that does not count. It may be empty.
  std::span<const float> allowance;
};

/// The tensors have the same number of elements. A NaN or an infinity that is not matched is infinitely far off.
Distance measure(const Tensor& expected, const Tensor& actual, const MeasureOptions& options = {});

/// The size of a typical element, masks and outliers aside. 0 if there are only zeros.
double typical_size(const Tensor& tensor);

/// The largest finite magnitude in a float32 tensor, or 0.
float peak_of(const Tensor& numbers);

bool is_joined_from_parts(Value output);

/// A tensor's elements as float32, with those of a complex one in pairs.
Tensor numbers_of(const Tensor& tensor);
inline std::span<const float> span_of(const Tensor& numbers) {
  return {numbers.data<float>(), static_cast<size_t>(numbers.size())};
}

}  // namespace transom
