// An implication is proved by refuting the facts together with the negated condition. The facts are first built into
// the sizes. What remains is split into cases: the parts of a disjunction, every value of symbols that have few, the
// two sides of a minimum, or the remainders of a symbol that is divided by a constant.

#include "shape/implication.h"

#include <algorithm>

#include "shape/bindings.h"
#include "shape/condition_parts.h"
#include "support/error.h"

namespace transom {
namespace {

using Relation = Condition::Relation;

/// No tensor has an axis this long. Searches for the end of an unbounded range stop here.
constexpr int64_t kHuge = int64_t{1} << 40;
constexpr double kMostPoints = 1 << 18;
constexpr int64_t kLargestPeriod = 64;
constexpr int kMostCases = 600;

Dim replaced(const Dim& size, const Dim& symbol, const Dim& replacement) {
  return substitute(size, [&](const Dim& found) { return found == symbol ? replacement : found; });
}

bool fails_throughout(const Condition& fact, const Dim& symbol, Range range) {
  try {
    return prove({replaced(fact.difference(), symbol, Dim::symbol("part", range)), fact.relation()}) == Truth::no;
  } catch (const Error&) {
    return false;  // It overflows or divides by zero there.
  }
}

/// The last value from `good` toward `bad` for which `holds` does, by bisection.
int64_t last_that_holds(int64_t good, int64_t bad, FunctionRef<bool(int64_t)> holds) {
  while (std::abs(bad - good) > 1) {
    const int64_t middle = good + (bad - good) / 2;
    (holds(middle) ? good : bad) = middle;
  }
  return good;
}

std::optional<Range> trimmed(Range range, const Dim& symbol, const Condition& fact) {
  if (fails_throughout(fact, symbol, range)) return std::nullopt;
  const int64_t bottom = std::max(range.lowest, -kHuge);
  const int64_t top = std::min(range.highest, kHuge);
  if (bottom >= top) return range;
  const auto fails_up_to = [&](int64_t end) { return fails_throughout(fact, symbol, {range.lowest, end}); };
  const auto fails_from = [&](int64_t start) { return fails_throughout(fact, symbol, {start, range.highest}); };
  const Range rest{fails_up_to(bottom) ? last_that_holds(bottom, top, fails_up_to) + 1 : range.lowest,
                   fails_from(top) ? last_that_holds(top, bottom, fails_from) - 1 : range.highest};
  return rest.lowest <= rest.highest ? std::optional(rest) : std::nullopt;
}

/// The facts in their plain forms, with each conjunction as its parts.
Conditions separated(const Conditions& facts) {
  Conditions parts;
  for (const Condition& fact : facts) {
    const std::optional<Junction> junction = as_junction(fact);
    const Conditions own = junction && junction->needs_all ? junction->parts : Conditions{plain_form(fact)};
    parts.insert(parts.end(), own.begin(), own.end());
  }
  return parts;
}

/// Adds the symbols of `condition` that `symbols` lacks.
void add_symbols(const Condition& condition, std::vector<Dim>& symbols) {
  for (const Dim& symbol : condition.difference().symbols()) {
    if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
  }
}

/// `condition`, and the facts that share a symbol with it, directly or through other facts.
Conditions connected(const Condition& condition, Conditions facts) {
  Conditions found{condition};
  std::vector<Dim> symbols;
  for (size_t next = 0; next < found.size(); ++next) {
    add_symbols(found[next], symbols);
    const auto is_apart = [&](const Condition& fact) {
      const std::vector<Dim> own = fact.difference().symbols();
      return std::ranges::find_first_of(own, symbols) == own.end();
    };
    const auto joined = std::stable_partition(facts.begin(), facts.end(), is_apart);
    found.insert(found.end(), joined, facts.end());
    facts.erase(joined, facts.end());
  }
  return found;
}

bool holds_somewhere(const Conditions& facts, const std::vector<Dim>& symbols, size_t next, Bindings sizes) {
  if (std::ranges::any_of(facts, [&](const Condition& fact) { return sizes.evaluate(fact) == Truth::no; }))
    return false;
  if (next == symbols.size()) return true;
  const Range range = symbols[next].range();
  for (int64_t value = range.lowest; value <= range.highest; ++value) {
    sizes.bind(symbols[next], value);
    if (holds_somewhere(facts, symbols, next + 1, sizes)) return true;
  }
  return false;
}

/// Cases that cover all sizes, and in each of which an innermost atom of `size` becomes simpler.
Conditions cases_of_atom(const Dim& size) {
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) continue;
      for (const Dim& side : {atom->left, atom->right}) {
        if (Conditions inner = cases_of_atom(side); !inner.empty()) return inner;
      }
      if (atom->kind != Atom::Kind::floor_div) {
        if (as_affine(atom->left - atom->right))
          return {less(atom->left, atom->right), less_equal(atom->right, atom->left)};
      } else if (const int64_t divisor = atom->right.constant().value_or(0); divisor > 1 && divisor <= kLargestPeriod) {
        Conditions cases;
        for (int64_t rest = 0; rest < divisor; ++rest)
          cases.push_back(equal(floor_mod(atom->left.symbols().at(0), divisor), rest));
        return cases;
      }
    }
  }
  return {};
}

class Refuter {
 public:
  bool refutes(const Conditions& given) {
    if (--cases_left_ < 0) return false;
    const Specialization specialize(given);
    if (specialize.is_impossible()) return true;
    Conditions facts;
    std::vector<Dim> symbols;
    for (const Condition& original : separated(given)) {
      const Condition fact = specialize(original);
      const Truth truth = prove(fact);
      if (truth == Truth::no || std::ranges::count(facts, negation(fact)) > 0) return true;
      if (truth == Truth::yes) continue;
      facts.push_back(fact);
      add_symbols(fact, symbols);
    }
    double points = 1;
    for (const Dim& symbol : symbols)
      points *= static_cast<double>(symbol.range().highest) - static_cast<double>(symbol.range().lowest) + 1;
    if (points <= kMostPoints) return !holds_somewhere(facts, symbols, 0, {});

    const Conditions cases = split(facts);
    return !cases.empty() && std::ranges::all_of(cases, [&](const Condition& one) {
      Conditions more = facts;
      more.push_back(one);
      return refutes(more);
    });
  }

 private:
  /// Conditions of which one holds wherever the facts do. A disjunction that gives them is taken out of the facts.
  static Conditions split(Conditions& facts) {
    for (auto fact = facts.begin(); fact != facts.end(); ++fact) {
      const std::optional<Junction> junction = as_junction(*fact);
      if (!junction || junction->needs_all) continue;
      facts.erase(fact);
      return junction->parts;
    }
    for (const Condition& fact : facts) {
      if (Conditions cases = cases_of_atom(fact.difference()); !cases.empty()) return cases;
    }
    return {};
  }

  int cases_left_ = kMostCases;
};

}  // namespace

std::optional<Range> range_given(const Dim& symbol, const Conditions& facts) {
  std::optional<Range> range = symbol.range();
  for (const Condition& fact : separated(facts)) {
    if (range && fact.difference().symbols() == std::vector{symbol}) range = trimmed(*range, symbol, fact);
  }
  return range;
}

Specialization::Specialization(const Conditions& facts) {
  // One fact can make an earlier one usable, as `a == 1` does for `a*b <= 8`.
  constexpr int kMostPasses = 4;
  const Conditions parts = separated(facts);
  bool has_changed = true;
  for (int pass = 0; has_changed && pass < kMostPasses; ++pass) {
    has_changed = false;
    for (const Condition& fact : parts) has_changed = (!is_impossible_ && absorb((*this)(fact))) || has_changed;
  }
}

bool Specialization::absorb(const Condition& fact) {
  const Truth truth = prove(fact);
  is_impossible_ = truth == Truth::no;
  if (truth != Truth::unknown) return false;
  const std::vector<Dim> symbols = fact.difference().symbols();
  const auto replace = [&](const Dim& symbol, Range range, int64_t scale, int64_t offset) {
    is_impossible_ = range.lowest > range.highest;
    if (!is_impossible_) replacements_.emplace_back(symbol, Dim::symbol(symbol.str(), range) * scale + offset);
    return !is_impossible_;
  };

  const std::optional<Remainder> form = as_remainder(fact);
  if (form && form->dividend.as_symbol() != nullptr && (fact.relation() == Relation::zero || form->divisor == 2)) {
    const int64_t rest = fact.relation() == Relation::zero ? form->value : 1 - form->value;
    const Range quotients{ceil_div(form->dividend - rest, form->divisor).range().lowest,
                          floor_div(form->dividend - rest, form->divisor).range().highest};
    return replace(form->dividend, quotients, form->divisor, rest);
  }
  if (symbols.size() == 1) {
    const Range range = trimmed(symbols[0].range(), symbols[0], fact).value_or(Range{1, 0});
    return range != symbols[0].range() && replace(symbols[0], range, 1, 0);
  }
  if (fact.relation() != Relation::zero) return false;
  for (const Dim& symbol : symbols) {
    for (const Dim& solution : {symbol - fact.difference(), symbol + fact.difference()}) {
      if (std::ranges::count(solution.symbols(), symbol) > 0) continue;
      replacements_.emplace_back(symbol, solution);
      return true;
    }
  }
  return false;
}

Dim Specialization::operator()(const Dim& size) const {
  if (size.is_constant()) return size;
  Dim result = size;
  for (const auto& [symbol, replacement] : replacements_) result = replaced(result, symbol, replacement);
  return result;
}

Condition Specialization::operator()(const Condition& condition) const {
  return {(*this)(condition.difference()), condition.relation()};
}

bool implies(const Conditions& facts, const Condition& condition) {
  if (std::ranges::count(facts, condition) > 0 || proves(condition)) return true;
  try {
    return Refuter().refutes(connected(negation(condition), facts));
  } catch (const Error&) {
    return false;  // A case overflows or divides by zero, which only means that there is no proof this way.
  }
}

}  // namespace transom
