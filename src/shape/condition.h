#pragma once

#include <string>

#include "shape/dim.h"

namespace transom {

/// A statement about sizes, in the canonical form `difference == 0`, `!= 0` or `>= 0`.
class Condition {
 public:
  enum class Relation : uint8_t { zero, nonzero, nonnegative };

  Condition(Dim difference, Relation relation);

  const Dim& difference() const { return difference_; }
  Relation relation() const { return relation_; }
  /// Whether it holds when the difference has this value.
  bool holds_for(int64_t difference) const;

  bool operator==(const Condition&) const = default;
  size_t hash() const;
  /// In Python's syntax.
  std::string str() const;

 private:
  Dim difference_;
  Relation relation_;
};

inline Condition equal(const Dim& a, const Dim& b) { return {a - b, Condition::Relation::zero}; }
inline Condition not_equal(const Dim& a, const Dim& b) { return {a - b, Condition::Relation::nonzero}; }
inline Condition less_equal(const Dim& a, const Dim& b) { return {b - a, Condition::Relation::nonnegative}; }
inline Condition less(const Dim& a, const Dim& b) { return less_equal(a + 1, b); }
inline Condition divides(const Dim& divisor, const Dim& a) { return equal(floor_mod(a, divisor), 0); }

Condition negation(const Condition& condition);
Condition both(const Condition& a, const Condition& b);
Condition either(const Condition& a, const Condition& b);
/// 1 where the condition holds, and 0 elsewhere.
Dim indicator(const Condition& condition);

enum class Truth : uint8_t { no, yes, unknown };

/// Whether `condition` holds for all, or for no, values in the symbols' ranges. Sound, but not complete.
Truth prove(const Condition& condition);
inline bool proves(const Condition& condition) { return prove(condition) == Truth::yes; }

}  // namespace transom
