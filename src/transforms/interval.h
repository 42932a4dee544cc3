#pragma once

#include <limits>

namespace transom {

/// The real numbers from `lowest` to `highest`. An infinite end means that no bound is known.
struct Interval {
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  double lowest = -kInfinity;
  double highest = kInfinity;

  static Interval of(double number) { return {number, number}; }
  static Interval within(double magnitude) { return {-magnitude, magnitude}; }

  double magnitude() const;
  /// Zero if the interval holds zero.
  double least_magnitude() const;
};

/// The least interval that holds both.
Interval hull(const Interval& a, const Interval& b);
/// The part of `a` that lies in `b`, or else the nearest end of `b`.
Interval clamped(const Interval& a, const Interval& b);

Interval operator-(const Interval& a);
Interval operator+(const Interval& a, const Interval& b);
Interval operator-(const Interval& a, const Interval& b);
Interval operator*(const Interval& a, const Interval& b);
Interval operator/(const Interval& a, const Interval& b);
Interval abs(const Interval& a);
Interval min(const Interval& a, const Interval& b);
Interval max(const Interval& a, const Interval& b);
/// Of the powers that are real.
Interval pow(const Interval& base, const Interval& exponent);

}  // namespace transom
