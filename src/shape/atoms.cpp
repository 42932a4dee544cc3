// The operations that leave the polynomials, and the interval arithmetic that bounds them.

#include <algorithm>
#include <numeric>

#include "shape/condition.h"
#include "support/checked.h"

namespace transom {
namespace {

constexpr int64_t kInfinity = Range::kUnbounded;

bool is_infinite(int64_t bound) { return bound >= kInfinity || bound <= -kInfinity; }

/// A bound that overflows gives up, in the direction `unbounded`.
int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) || is_infinite(sum) ? unbounded : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) return 0;
  if (!is_infinite(a) && !is_infinite(b) && !__builtin_mul_overflow(a, b, &product))
    return std::max(product, -kInfinity);
  return (a < 0) != (b < 0) ? -kInfinity : kInfinity;
}

Range multiply(Range a, Range b) {
  const auto [lowest, highest] =
      std::minmax({multiply_bounds(a.lowest, b.lowest), multiply_bounds(a.lowest, b.highest),
                   multiply_bounds(a.highest, b.lowest), multiply_bounds(a.highest, b.highest)});
  return {lowest, highest};
}

Range quotient_range(Range a, Range b) {
  // A divisor of zero has no result, so it needs no bound.
  if (b.lowest < 0) return {};
  const int64_t least = std::max<int64_t>(b.lowest, 1);
  const int64_t most = std::max<int64_t>(b.highest, 1);
  return {is_infinite(a.lowest) ? -kInfinity : floor_div(a.lowest, a.lowest < 0 ? least : most),
          is_infinite(a.highest) ? kInfinity : floor_div(a.highest, a.highest < 0 ? most : least)};
}

Dim quotient_atom(const Dim& a, const Dim& b) {
  return Dim::from_atom(
      {.kind = Atom::Kind::floor_div, .range = quotient_range(a.range(), b.range()), .left = a, .right = b});
}

/// For a divisor above 1. Multiples of the divisor move out of the quotient, so that equal sizes tend to look equal.
Dim divide_by_constant(const Dim& a, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t common = divisor;
  for (const Term& term : a.terms()) {
    const bool divides = term.coefficient % divisor == 0;
    (divides ? whole : rest).push_back({divides ? term.coefficient / divisor : term.coefficient, term.factors});
    common = std::gcd(common, term.coefficient % divisor);
  }
  const Dim outside = Dim::from_terms(whole, floor_div(a.constant_term(), divisor));
  if (rest.empty()) return outside;

  for (Term& term : rest) term.coefficient /= common;
  const Dim inside = Dim::from_terms(rest, floor_mod(a.constant_term(), divisor) / common);
  divisor /= common;

  // (x // c + y) // d is (x + c y) // (c d).
  for (const Term& term : inside.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.coefficient != 1 || term.factors.size() != 1 || atom.kind != Atom::Kind::floor_div) continue;
    if (!atom.right.is_constant()) continue;
    const Dim others = inside - Dim::from_terms({term});
    return outside + floor_div(atom.left + atom.right * others, atom.right * divisor);
  }
  return outside + quotient_atom(inside, divisor);
}

Dim extreme(Atom::Kind kind, const Dim& a, const Dim& b) {
  const bool is_min = kind == Atom::Kind::min;
  if (a.is_constant() && b.is_constant()) return (a.value() < b.value()) == is_min ? a : b;
  const Range x = a.range();
  const Range y = b.range();
  // Ranges go first, because a difference with a sentinel such as the largest int64 would overflow.
  if (x.highest <= y.lowest || y.highest <= x.lowest) return (x.highest <= y.lowest) == is_min ? a : b;
  if (proves(less_equal(a, b))) return is_min ? a : b;
  if (proves(less_equal(b, a))) return is_min ? b : a;
  const Range range = is_min ? Range{std::min(x.lowest, y.lowest), std::min(x.highest, y.highest)}
                             : Range{std::max(x.lowest, y.lowest), std::max(x.highest, y.highest)};
  const bool swap = compare(a, b) < 0;
  return Dim::from_atom({.kind = kind, .range = range, .left = swap ? b : a, .right = swap ? a : b});
}

}  // namespace

Range Dim::range() const {
  Range total{constant_, constant_};
  for (const Term& term : terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) product = multiply(product, atom->range);
    total = {add_bounds(total.lowest, product.lowest, -kInfinity),
             add_bounds(total.highest, product.highest, kInfinity)};
  }
  return total;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (const auto divisor = b.constant()) {
    if (a.is_constant() || *divisor == 0) return floor_div(a.constant_term(), *divisor);
    if (*divisor < 0) return floor_div(-a, -b);
    return *divisor == 1 ? a : divide_by_constant(a, *divisor);
  }
  if (const auto quotient = exact_quotient(a, b)) return *quotient;
  if (proves(less_equal(0, a)) && proves(less(a, b))) return 0;
  return quotient_atom(a, b);
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }

Dim min(const Dim& a, const Dim& b) { return extreme(Atom::Kind::min, a, b); }

Dim max(const Dim& a, const Dim& b) { return extreme(Atom::Kind::max, a, b); }

}  // namespace transom
