#include <algorithm>

#include "shape/condition.h"
#include "support/error.h"

namespace transom {
namespace {

/// `slope * atom + rest`, where the atom is a factor of neither part.
struct LinearForm {
  Dim slope;
  Dim rest;

  Dim at(const Dim& value) const { return slope * value + rest; }
};

std::optional<LinearForm> linear_in(const Dim& dim, const Atom& atom) {
  std::vector<Term> slope;
  std::vector<Term> rest;
  for (Term term : dim.terms()) {
    const size_t degree = std::erase_if(term.factors, [&](const auto& factor) { return compare(*factor, atom) == 0; });
    if (degree > 1) return std::nullopt;
    (degree == 1 ? slope : rest).push_back(std::move(term));
  }
  return LinearForm{Dim::from_terms(slope), Dim::from_terms(rest, dim.constant_term())};
}

/// The distinct factors, most complex first: removing one of those exposes the symbols inside it.
std::vector<const Atom*> atoms_of(const Dim& dim) {
  std::vector<const Atom*> atoms;
  for (const Term& term : dim.terms()) {
    for (const auto& factor : term.factors) {
      const auto same = [&](const Atom* atom) { return compare(*atom, *factor) == 0; };
      if (std::ranges::none_of(atoms, same)) atoms.push_back(factor.get());
    }
  }
  std::ranges::stable_sort(atoms, std::greater(),
                           [](const Atom* atom) { return atom->left.complexity() + atom->right.complexity(); });
  return atoms;
}

/// Shows that a size is at least zero by replacing one atom after another with its worst case.
class Prover {
 public:
  bool nonnegative(const Dim& dim) {
    const Range range = dim.range();
    if (range.lowest >= 0) return true;
    if (range.highest < 0 || --steps_left_ < 0) return false;
    return std::ranges::any_of(atoms_of(dim), [&](const Atom* atom) { return eliminate(dim, *atom); });
  }

 private:
  bool eliminate(const Dim& dim, const Atom& atom) {
    const std::optional<LinearForm> form = linear_in(dim, atom);
    if (!form) return false;
    const bool rising = nonnegative(form->slope);
    if (!rising && !nonnegative(-form->slope)) return false;
    if (holds_by_definition(*form, atom, rising)) return true;
    const int64_t bound = rising ? atom.range.lowest : atom.range.highest;
    return bound != Range::kUnbounded && bound != -Range::kUnbounded && nonnegative(form->at(bound));
  }

  bool holds_by_definition(const LinearForm& form, const Atom& atom, bool rising) {
    if (atom.kind == Atom::Kind::symbol) return false;
    if (atom.kind == Atom::Kind::floor_div) {
      // For b > 0, b (a // b) lies in [a - b + 1, a]. The whole is an integer, so exceeding -1 is enough.
      if (!nonnegative(atom.right - 1)) return false;
      const Dim worst = rising ? atom.left - atom.right + 1 : atom.left;
      return nonnegative(form.slope * worst + form.rest * atom.right + atom.right - 1);
    }
    const bool needs_both = rising == (atom.kind == Atom::Kind::min);
    const bool left = nonnegative(form.at(atom.left));
    return left == needs_both ? nonnegative(form.at(atom.right)) : left;
  }

  int steps_left_ = 64;
};

bool proves_nonnegative(const Dim& dim) {
  try {
    return Prover().nonnegative(dim);
  } catch (const Error&) {
    return false;  // A substitution overflowed, which only means that there is no proof this way.
  }
}

}  // namespace

Truth prove(const Condition& condition) {
  const Dim& d = condition.difference();
  if (d.is_constant()) return condition.holds_for(d.value()) ? Truth::yes : Truth::no;

  const auto given = [&](int64_t example) { return condition.holds_for(example) ? Truth::yes : Truth::no; };
  if (proves_nonnegative(d)) {
    if (condition.relation() == Condition::Relation::nonnegative || proves_nonnegative(d - 1)) return given(1);
    return proves_nonnegative(-d) ? given(0) : Truth::unknown;
  }
  return proves_nonnegative(-d - 1) ? given(-1) : Truth::unknown;
}

}  // namespace transom
