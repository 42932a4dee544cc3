#include "shape/condition.h"

#include <numeric>

#include "support/checked.h"
#include "support/hash.h"

namespace transom {
namespace {

using Relation = Condition::Relation;

/// A size that is at least zero exactly where the condition holds.
Dim margin(const Condition& condition) {
  const Dim& d = condition.difference();
  switch (condition.relation()) {
    case Relation::zero: return min(d, -d);
    case Relation::nonzero: return max(d, -d) - 1;
    case Relation::nonnegative: break;
  }
  return d;
}

}  // namespace

Condition::Condition(Dim difference, Relation relation) : difference_(std::move(difference)), relation_(relation) {
  if (difference_.is_constant()) return;
  int64_t common = 0;
  for (const Term& term : difference_.terms()) common = std::gcd(common, checked_mul(term.coefficient, -1));
  if (relation_ == Relation::nonnegative) {
    difference_ = floor_div(difference_, common);
  } else if (difference_.constant_term() % common != 0) {
    difference_ = 1;
  } else {
    difference_ = floor_div(difference_, difference_.terms()[0].coefficient < 0 ? -common : common);
  }
}

bool Condition::holds_for(int64_t difference) const {
  return relation_ == Relation::nonnegative ? difference >= 0 : (difference == 0) == (relation_ == Relation::zero);
}

size_t Condition::hash() const { return hash_combine(difference_.hash(), static_cast<size_t>(relation_)); }

Condition negation(const Condition& condition) {
  if (condition.relation() == Relation::nonnegative) return less(condition.difference(), 0);
  return {condition.difference(), condition.relation() == Relation::zero ? Relation::nonzero : Relation::zero};
}

Condition both(const Condition& a, const Condition& b) { return less_equal(0, min(margin(a), margin(b))); }

Condition either(const Condition& a, const Condition& b) { return less_equal(0, max(margin(a), margin(b))); }

Dim indicator(const Condition& condition) { return max(min(margin(condition) + 1, 1), 0); }

}  // namespace transom
