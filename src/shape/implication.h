// What follows from several conditions together. `prove` looks at one condition and the symbols' ranges; the functions
// here take further facts into account, and are too slow for anything but guards and branches.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "shape/condition.h"

namespace transom {

using Conditions = std::vector<Condition>;

/// The symbol's range without the values at its ends that a fact about it alone rules out. Nothing if none is left.
std::optional<Range> range_given(const Dim& symbol, const Conditions& facts);

/// A substitution that builds facts into the sizes themselves, where `prove` and the canonical forms see them.
/// Given `n == 1` and `H % 8 == 0`, it turns `n*H` into `8*k`, for a new symbol k.
class Specialization {
 public:
  explicit Specialization(const Conditions& facts);

  Dim operator()(const Dim& size) const;
  Condition operator()(const Condition& condition) const;
  /// Whether the facts turned out to contradict each other.
  bool is_impossible() const { return is_impossible_; }

 private:
  bool absorb(const Condition& fact);

  /// Applied one after another.
  std::vector<std::pair<Dim, Dim>> replacements_;
  bool is_impossible_ = false;
};

/// Whether `condition` holds wherever all the facts do. Sound, but not complete.
bool implies(const Conditions& facts, const Condition& condition);

}  // namespace transom
