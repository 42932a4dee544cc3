#pragma once

#include <span>

#include "ir/graph.h"

namespace transom {

/// How the distance between two results is measured, and how much of it is allowed.
class Measure {
 public:
  /// Half precision in either graph chooses the looser measure.
  Measure(const Graph& source, const Graph& converted);
  static Measure for_half() { return Measure(true); }

  bool is_half() const { return half_; }
  double tolerance() const;

  /// The size of a result, against which errors count.
  double scale(std::span<const double> expected) const;
  /// Infinite if a NaN or an infinity is not matched. `exact` is for integers and bools.
  double error(std::span<const double> expected, std::span<const double> actual, bool exact,
               double least_scale = 0) const;

 private:
  explicit Measure(bool half) : half_(half) {}
  bool half_;
};

/// A tensor's elements, with those of a complex one in pairs.
std::vector<double> numbers_of(const Tensor& tensor);

}  // namespace transom
