#include "shape/bindings.h"

#include <algorithm>

#include "support/checked.h"
#include "support/text.h"

namespace transom {
namespace {

template <class Number>
Number apply(Atom::Kind kind, const Number& left, const Number& right) {
  using std::max;
  using std::min;
  if (kind == Atom::Kind::floor_div) return floor_div(left, right);
  return kind == Atom::Kind::min ? min(left, right) : max(left, right);
}

}  // namespace

void Bindings::bind(const Dim& symbol, int64_t value) {
  const Atom& atom = *symbol.as_symbol();
  check(atom.range.contains(value), "{} = {} is outside its range {}", atom.name, value, atom.range);
  values_[atom.id] = value;
}

void Bindings::match(const Dim& dim, int64_t value) {
  if (const auto known = find(dim)) {
    if (*known == value) return;
    if (dim.is_constant()) fail("the size must be {}, not {}", dim, value);
    fail("the size must be {} = {}, not {}", dim, *known, value);
  }
  const std::optional<Affine> form = as_affine(dim);
  if (!form) fail("cannot find the symbols of {} from its value", dim);
  const int64_t scaled = checked_add(value, checked_mul(form->offset, -1));
  check(floor_mod(scaled, form->scale) == 0, "the size must have the form {}, which {} has not", dim, value);
  bind(form->symbol, floor_div(scaled, form->scale));
}

std::optional<int64_t> Bindings::find(const Atom& atom) const {
  if (atom.kind == Atom::Kind::symbol) {
    const auto found = values_.find(atom.id);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
  }
  const auto left = find(atom.left);
  const auto right = find(atom.right);
  if (!left || !right) return std::nullopt;
  return apply(atom.kind, *left, *right);
}

std::optional<int64_t> Bindings::find(const Dim& dim) const {
  int64_t sum = dim.constant_term();
  for (const Term& term : dim.terms()) {
    int64_t product = term.coefficient;
    for (const auto& factor : term.factors) {
      const auto value = find(*factor);
      if (!value) return std::nullopt;
      product = checked_mul(product, *value);
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

int64_t Bindings::evaluate(const Dim& dim) const {
  const auto value = find(dim);
  if (!value) fail("the size {} is not known yet", dim);
  return *value;
}

Ints Bindings::evaluate(const Shape& shape) const {
  Ints values;
  values.reserve(shape.size());
  for (const Dim& dim : shape) values.push_back(evaluate(dim));
  return values;
}

Truth Bindings::evaluate(const Condition& condition) const {
  const auto difference = find(condition.difference());
  if (!difference) return Truth::unknown;
  return condition.holds_for(*difference) ? Truth::yes : Truth::no;
}

std::string Bindings::describe(const std::vector<Dim>& symbols) const {
  std::vector<std::string> parts;
  parts.reserve(symbols.size());
  for (const Dim& symbol : symbols) parts.push_back(fmt::format("{} = {}", symbol, evaluate(symbol)));
  return join(parts);
}

std::optional<Affine> as_affine(const Dim& dim) {
  if (dim.complexity() != 1) return std::nullopt;
  return Affine{dim.symbols()[0], dim.terms()[0].coefficient, dim.constant_term()};
}

Dim substitute(const Dim& dim, FunctionRef<Dim(const Dim&)> replace) {
  Dim sum = dim.constant_term();
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) {
      product = product * (atom->kind == Atom::Kind::symbol
                               ? replace(Dim::from_terms({{1, {atom}}}))
                               : apply(atom->kind, substitute(atom->left, replace), substitute(atom->right, replace)));
    }
    sum = sum + product;
  }
  return sum;
}

Truth prove_by_search(const Condition& condition) {
  constexpr int64_t kMostValues = 8192;
  const Truth proved = prove(condition);
  const std::vector<Dim> symbols = condition.difference().symbols();
  if (proved != Truth::unknown || symbols.size() != 1) return proved;
  const Range range = symbols[0].range();
  if (range.lowest < 0 || range.highest - range.lowest > kMostValues) return proved;

  std::optional<Truth> common;
  Bindings bindings;
  for (int64_t step = 0; step <= range.highest - range.lowest; ++step) {
    bindings.bind(symbols[0], range.lowest + step);
    try {
      const Truth here = bindings.evaluate(condition);
      if (here != common.value_or(here)) return Truth::unknown;
      common = here;
    } catch (const Error&) {
      return Truth::unknown;  // It divides by zero at this value.
    }
  }
  return common.value_or(Truth::unknown);
}

}  // namespace transom
