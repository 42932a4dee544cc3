#include "shape/dim.h"

#include <algorithm>
#include <atomic>

#include "support/checked.h"
#include "support/hash.h"

namespace transom {

struct Dim::Terms {
  std::vector<Term> list;
  size_t hash = 0;
  int complexity = 0;
};

namespace {

/// Keeps every walk over an expression short, whatever a file asks for.
constexpr int kMaxComplexity = 2000;

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  // Higher degrees first, as polynomials are written.
  if (const auto order = b.factors.size() <=> a.factors.size(); order != 0) return order;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

size_t hash_of(const Atom& atom) {
  const size_t operands = hash_combine(atom.left.hash(), atom.right.hash());
  return hash_combine(hash_combine(atom.id, static_cast<size_t>(atom.kind)), operands);
}

void collect_symbols(const Dim& dim, std::vector<Dim>& found) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      const auto same = [&](const Dim& symbol) { return symbol.as_symbol()->id == atom->id; };
      if (atom->kind != Atom::Kind::symbol) {
        collect_symbols(atom->left, found);
        collect_symbols(atom->right, found);
      } else if (std::ranges::none_of(found, same)) {
        found.push_back(Dim::from_terms({{1, {atom}}}));
      }
    }
  }
}

/// The terms with the constant as a last one, which has no factors.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms = dim.terms();
  if (dim.constant_term() != 0) terms.push_back({dim.constant_term(), {}});
  return terms;
}

std::optional<Term> term_quotient(const Term& a, const Term& b) {
  if (floor_mod(a.coefficient, b.coefficient) != 0) return std::nullopt;
  Term quotient{floor_div(a.coefficient, b.coefficient), a.factors};
  for (const auto& factor : b.factors) {
    const auto found = std::ranges::find_if(quotient.factors, [&](const auto& x) { return compare(*x, *factor) == 0; });
    if (found == quotient.factors.end()) return std::nullopt;
    quotient.factors.erase(found);
  }
  return quotient;
}

}  // namespace

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (const auto order = a.kind <=> b.kind; order != 0) return order;
  if (a.kind == Atom::Kind::symbol) return a.id <=> b.id;
  if (const auto order = compare(a.left, b.left); order != 0) return order;
  return compare(a.right, b.right);
}

std::strong_ordering compare(const Dim& a, const Dim& b) {
  if (a.terms_ != b.terms_) {
    const std::vector<Term>& x = a.terms();
    const std::vector<Term>& y = b.terms();
    if (const auto order = x.size() <=> y.size(); order != 0) return order;
    for (size_t i = 0; i < x.size(); ++i) {
      if (const auto order = x[i].coefficient <=> y[i].coefficient; order != 0) return order;
      if (const auto order = compare_factors(x[i], y[i]); order != 0) return order;
    }
  }
  return a.constant_ <=> b.constant_;
}

Dim Dim::symbol(std::string name, Range range) {
  check(range.lowest <= range.highest, "the range {} of {} is empty", range, name);
  static std::atomic<uint64_t> last_id = 0;
  return from_atom({.kind = Atom::Kind::symbol, .range = range, .id = ++last_id, .name = std::move(name)});
}

Dim Dim::from_atom(Atom atom) {
  if (atom.range.lowest == atom.range.highest && atom.range.is_bounded()) return atom.range.lowest;
  return from_terms({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim Dim::from_terms(std::vector<Term> terms, int64_t constant) {
  for (Term& term : terms) {
    std::ranges::sort(term.factors, [](const auto& a, const auto& b) { return compare(*a, *b) < 0; });
  }
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });

  Dim dim(constant);
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      dim.constant_ = checked_add(dim.constant_, term.coefficient);
    } else if (!merged.list.empty() && compare_factors(merged.list.back(), term) == 0) {
      merged.list.back().coefficient = checked_add(merged.list.back().coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& term) { return term.coefficient == 0; });
  if (merged.list.empty()) return dim;

  for (const Term& term : merged.list) {
    merged.hash = hash_combine(merged.hash, term.coefficient);
    for (const auto& atom : term.factors) {
      merged.hash = hash_combine(merged.hash, hash_of(*atom));
      merged.complexity += 1 + atom->left.complexity() + atom->right.complexity();
    }
  }
  check(merged.complexity <= kMaxComplexity, "a size expression has more than {} parts", kMaxComplexity);
  dim.terms_ = std::make_shared<const Terms>(std::move(merged));
  return dim;
}

std::optional<int64_t> Dim::constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }

int64_t Dim::value() const {
  check(is_constant(), "needs a fixed size, but {} varies", *this);
  return constant_;
}

const Atom* Dim::as_symbol() const {
  if (constant_ != 0 || complexity() != 1 || terms()[0].coefficient != 1) return nullptr;
  return terms()[0].factors[0].get();
}

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  collect_symbols(*this, found);
  std::ranges::sort(found, {}, [](const Dim& symbol) { return symbol.as_symbol()->id; });
  return found;
}

int Dim::complexity() const { return terms_ ? terms_->complexity : 0; }

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> none;
  return terms_ ? terms_->list : none;
}

size_t Dim::hash() const { return hash_combine(terms_ ? terms_->hash : 0, constant_); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Dim::from_terms(std::move(terms), checked_add(a.constant_, b.constant_));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const std::vector<Term> right = all_terms(b);
  std::vector<Term> terms;
  for (const Term& x : all_terms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), x.factors});
      term.factors.insert(term.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Dim::from_terms(std::move(terms));
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  // Long division. Terms are in a monomial order, so every step removes the leading one.
  const Term lead = all_terms(b)[0];
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const std::optional<Term> step = term_quotient(all_terms(rest)[0], lead);
    if (!step) return std::nullopt;
    const Dim part = Dim::from_terms({*step});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

}  // namespace transom
