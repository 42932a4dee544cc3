#include "shape/syntax.h"

#include <variant>

#include "shape/condition_parts.h"
#include "support/checked.h"
#include "support/text.h"

namespace transom {
namespace {

using Relation = Condition::Relation;

std::string grouped(const Dim& dim) {
  const bool simple = dim.as_symbol() != nullptr || (dim.is_constant() && dim.value() >= 0);
  return simple ? dim.str() : fmt::format("({})", dim);
}

std::string format_atom(const Atom& atom, bool stands_alone) {
  if (atom.kind == Atom::Kind::symbol) return atom.name;
  if (atom.kind != Atom::Kind::floor_div) {
    return fmt::format("{}({}, {})", atom.kind == Atom::Kind::min ? "min" : "max", atom.left, atom.right);
  }
  const std::string quotient = fmt::format("{}//{}", grouped(atom.left), grouped(atom.right));
  return stands_alone ? quotient : fmt::format("({})", quotient);
}

std::string magnitude_of(int64_t value) { return std::to_string(value).substr(value < 0 ? 1 : 0); }

/// One grammar serves sizes and conditions, since a parenthesis can open either.
class Parser {
 public:
  using Expression = std::variant<Dim, Condition>;

  Parser(Scanner& in, NameReader read_name) : in_(in), read_name_(read_name) {}

  static Dim as_dim(const Expression& e) {
    return e.index() == 0 ? std::get<Dim>(e) : indicator(std::get<Condition>(e));
  }
  static Condition as_condition(const Expression& e) {
    return e.index() == 1 ? std::get<Condition>(e) : not_equal(std::get<Dim>(e), 0);
  }

  Expression disjunction() {
    Expression left = conjunction();
    while (in_.accept("or")) left = either(as_condition(left), as_condition(conjunction()));
    return left;
  }

  Expression sum() {
    Expression left = product();
    while (true) {
      if (in_.accept("+")) {
        left = as_dim(left) + as_dim(product());
      } else if (in_.accept("-")) {
        left = as_dim(left) - as_dim(product());
      } else {
        return left;
      }
    }
  }

 private:
  Expression conjunction() {
    Expression left = comparison();
    while (in_.accept("and")) left = both(as_condition(left), as_condition(comparison()));
    return left;
  }

  Expression comparison() {
    const Scanner::Nesting nesting(in_);
    if (in_.accept("not")) return negation(as_condition(comparison()));
    Expression left = sum();
    if (in_.accept("==")) return equal(as_dim(left), as_dim(sum()));
    if (in_.accept("!=")) return not_equal(as_dim(left), as_dim(sum()));
    if (in_.accept("<=")) return less_equal(as_dim(left), as_dim(sum()));
    if (in_.accept(">=")) return less_equal(as_dim(sum()), as_dim(left));
    if (in_.accept("<")) return less(as_dim(left), as_dim(sum()));
    if (in_.accept(">")) return less(as_dim(sum()), as_dim(left));
    return left;
  }

  Expression product() {
    Expression left = factor();
    while (true) {
      if (in_.accept("*")) {
        left = as_dim(left) * as_dim(factor());
      } else if (in_.accept("//")) {
        left = floor_div(as_dim(left), as_dim(factor()));
      } else if (in_.accept("%")) {
        left = floor_mod(as_dim(left), as_dim(factor()));
      } else {
        return left;
      }
    }
  }

  Expression factor() {
    const Scanner::Nesting nesting(in_);
    if (in_.accept("-")) return -as_dim(factor());
    Expression base = primary();
    if (!in_.accept("**")) return base;
    const int64_t exponent = as_dim(factor()).value();
    check(exponent >= 0 && exponent < 64, "a size cannot have the exponent {}", exponent);
    Dim power = 1;
    for (int64_t i = 0; i < exponent; ++i) power = power * as_dim(base);
    return power;
  }

  Expression primary() {
    if (in_.sees_digit()) return Dim(in_.integer());
    if (in_.accept("(")) {
      Expression inner = disjunction();
      in_.expect(")");
      return inner;
    }
    const std::string_view name = in_.identifier();
    if ((name != "min" && name != "max") || !in_.accept("(")) return read_name_(name, in_);
    Dim result = as_dim(sum());
    while (in_.accept(",")) result = name == "min" ? min(result, as_dim(sum())) : max(result, as_dim(sum()));
    in_.expect(")");
    return result;
  }

  Scanner& in_;
  NameReader read_name_;
};

}  // namespace

std::string Range::str() const {
  const auto bound = [](int64_t value) {
    return value == kUnbounded || value == -kUnbounded ? "" : std::to_string(value);
  };
  return fmt::format("{}..{}", bound(lowest), bound(highest));
}

std::string Dim::str() const {
  if (is_constant()) return std::to_string(constant_);
  std::string text;
  for (const Term& term : terms()) {
    const bool negative = term.coefficient < 0;
    const bool unit = term.coefficient == 1 || term.coefficient == -1;
    // A leading minus would bind tighter than `//`.
    const bool alone = unit && term.factors.size() == 1 && !(negative && text.empty());
    std::vector<std::string> factors;
    if (!unit) factors.push_back(magnitude_of(term.coefficient));
    for (const auto& atom : term.factors) factors.push_back(format_atom(*atom, alone));
    if (negative || !text.empty()) text += text.empty() ? "-" : negative ? " - " : " + ";
    text += join(factors, "*");
  }
  if (constant_ != 0) text += fmt::format(" {} {}", constant_ < 0 ? '-' : '+', magnitude_of(constant_));
  return text;
}

std::string Condition::str() const {
  const std::string_view relation = relation_ == Relation::zero ? "==" : relation_ == Relation::nonzero ? "!=" : ">=";
  if (const std::optional<Remainder> form = as_remainder(*this))
    return fmt::format("{} % {} {} {}", grouped(form->dividend), form->divisor, relation, form->value);
  std::vector<Term> positive = difference_.terms();
  std::erase_if(positive, [](const Term& term) { return term.coefficient < 0; });
  const Dim left = Dim::from_terms(positive);
  if (left.is_constant() && relation_ == Relation::nonnegative) {
    return fmt::format("{} <= {}", difference_.constant_term() - difference_, difference_.constant_term());
  }
  return fmt::format("{} {} {}", left, relation, left - difference_);
}

Dim parse_dim(Scanner& in, NameReader read_name) { return Parser::as_dim(Parser(in, read_name).sum()); }

Condition parse_condition(Scanner& in, NameReader read_name) {
  return Parser::as_condition(Parser(in, read_name).disjunction());
}

Range parse_range(Scanner& in) {
  Range range;
  if (!in.sees("..")) range.lowest = in.integer();
  in.expect("..");
  if (in.sees_digit() || in.sees("-")) range.highest = in.integer();
  return range;
}

}  // namespace transom
