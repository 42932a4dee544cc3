#include "transforms/interval.h"

#include <algorithm>
#include <cmath>

namespace transom {
namespace {

/// An infinite end stands for some finite number, so zero times it is zero.
double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

template <class Function>
Interval hull_of_corners(const Interval& a, const Interval& b, const Function& function) {
  const auto [lowest, highest] = std::minmax({function(a.lowest, b.lowest), function(a.lowest, b.highest),
                                              function(a.highest, b.lowest), function(a.highest, b.highest)});
  return {lowest, highest};
}

}  // namespace

double Interval::magnitude() const { return std::max(-lowest, highest); }

double Interval::least_magnitude() const { return std::max({lowest, -highest, 0.0}); }

Interval hull(const Interval& a, const Interval& b) {
  return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
}

Interval clamped(const Interval& a, const Interval& b) {
  return {std::min(std::max(a.lowest, b.lowest), b.highest), std::min(std::max(a.highest, b.lowest), b.highest)};
}

Interval operator-(const Interval& a) { return {-a.highest, -a.lowest}; }

Interval operator+(const Interval& a, const Interval& b) {
  const Interval sum{a.lowest + b.lowest, a.highest + b.highest};
  return std::isnan(sum.lowest) || std::isnan(sum.highest) ? Interval() : sum;
}

Interval operator-(const Interval& a, const Interval& b) { return a + -b; }

Interval operator*(const Interval& a, const Interval& b) { return hull_of_corners(a, b, times); }

Interval operator/(const Interval& a, const Interval& b) {
  if (b.least_magnitude() > 0) return a * Interval{1 / b.highest, 1 / b.lowest};
  return b.lowest >= 0 ? a * Interval{0, Interval::kInfinity} : Interval();
}

Interval abs(const Interval& a) { return {a.least_magnitude(), a.magnitude()}; }

Interval min(const Interval& a, const Interval& b) {
  return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
}

Interval max(const Interval& a, const Interval& b) { return -min(-a, -b); }

Interval pow(const Interval& base, const Interval& exponent) {
  const Interval size = hull_of_corners(abs(base), exponent, [](double x, double y) { return std::pow(x, y); });
  const bool keeps_sign = exponent.lowest != exponent.highest || std::abs(std::fmod(exponent.lowest, 2)) == 1;
  return base.lowest < 0 && keeps_sign ? Interval::within(size.highest) : size;
}

}  // namespace transom
