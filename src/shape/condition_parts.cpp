#include "shape/condition_parts.h"

#include "support/checked.h"

namespace transom {
namespace {

using Relation = Condition::Relation;

/// `min(a, b) >= c` holds if both comparisons do, and `max(a, b) >= c` if either does. A minus sign swaps the two.
std::optional<Junction> split_once(const Condition& condition) {
  const Dim& difference = condition.difference();
  if (condition.relation() != Relation::nonnegative || difference.terms().size() != 1) return std::nullopt;
  const Term& term = difference.terms()[0];
  const Atom& atom = *term.factors[0];
  if (term.factors.size() != 1 || (atom.kind != Atom::Kind::min && atom.kind != Atom::Kind::max)) return std::nullopt;
  const auto part = [&](const Dim& side) {
    return less_equal(0, side * term.coefficient + difference.constant_term());
  };
  return Junction{(atom.kind == Atom::Kind::min) == (term.coefficient > 0), {part(atom.left), part(atom.right)}};
}

}  // namespace

std::optional<Remainder> as_remainder(const Condition& condition) {
  if (condition.relation() == Relation::nonnegative) return std::nullopt;
  // The canonical form of `x % k == r` is `x == k*((x + c)//k) + r`.
  for (const Term& term : condition.difference().terms()) {
    const Atom& atom = *term.factors[0];
    if (atom.kind != Atom::Kind::floor_div || !atom.right.is_constant()) continue;
    const int64_t divisor = atom.right.value();
    const auto remainder = (floor_mod(atom.left, divisor) - condition.difference()).constant();
    if (!remainder || *remainder < 0 || *remainder >= divisor) continue;
    const int64_t shift = atom.left.constant_term();
    return Remainder{atom.left - shift, divisor, floor_mod(*remainder - shift, divisor)};
  }
  return std::nullopt;
}

Condition plain_form(const Condition& condition) {
  if (const std::optional<Junction> pair = split_once(condition)) {
    const Dim& first = pair->parts[0].difference();
    const Dim sum = first + pair->parts[1].difference();
    if (pair->needs_all && sum == 0) return equal(first, 0);
    if (!pair->needs_all && sum == -2) return not_equal(first + 1, 0);
  }
  // A remainder is never negative, so in a junction `x % k == 0` is `x % k <= 0`.
  if (condition.relation() == Relation::nonnegative) {
    const Dim& difference = condition.difference();
    if (as_remainder(equal(difference, 0)) && proves(less_equal(difference, 0))) return equal(difference, 0);
    if (as_remainder(equal(difference, -1)) && proves(less_equal(-1, difference))) return not_equal(difference, -1);
  }
  return condition;
}

std::optional<Junction> as_junction(const Condition& condition) {
  const std::optional<Junction> pair = split_once(plain_form(condition));
  if (!pair) return std::nullopt;
  Junction junction{pair->needs_all, {}};
  for (const Condition& part : pair->parts) {
    const std::optional<Junction> inner = as_junction(part);
    if (inner && inner->needs_all == junction.needs_all) {
      junction.parts.insert(junction.parts.end(), inner->parts.begin(), inner->parts.end());
    } else {
      junction.parts.push_back(plain_form(part));
    }
  }
  return junction;
}

}  // namespace transom
