#include "shape/condition_words.h"

#include <algorithm>

#include "shape/condition_parts.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

using Relation = Condition::Relation;

std::string remainder_in_words(const Remainder& form, bool holds) {
  if (form.divisor == 2)
    return fmt::format("{} must be {}", form.dividend, (form.value == 0) == holds ? "even" : "odd");
  const std::string_view must = holds ? "must" : "must not";
  if (form.value == 0) return fmt::format("{} {} be a multiple of {}", form.dividend, must, form.divisor);
  return fmt::format("{} {} be {} more than a multiple of {}", form.dividend, must, form.value, form.divisor);
}

std::string comparison_in_words(const Condition& condition) {
  const Dim& difference = condition.difference();
  if (difference.is_constant())
    return condition.holds_for(difference.value()) ? "the sizes may have any values" : "no sizes are allowed";
  if (const std::optional<Remainder> form = as_remainder(condition))
    return remainder_in_words(*form, condition.relation() == Relation::zero);

  std::vector<Term> added = difference.terms();
  std::erase_if(added, [](const Term& term) { return term.coefficient < 0; });
  if (added.empty() && condition.relation() == Relation::nonnegative)
    return fmt::format("{} must be at most {}", difference.constant_term() - difference, difference.constant_term());
  const Dim subject = Dim::from_terms(added);
  const Dim other = subject - difference;
  switch (condition.relation()) {
    case Relation::zero: return fmt::format("{} must {} {}", subject, other.is_constant() ? "be" : "equal", other);
    case Relation::nonzero:
      return fmt::format("{} must {} {}", subject, other.is_constant() ? "not be" : "differ from", other);
    case Relation::nonnegative: break;
  }
  if (!other.is_constant() && other.constant_term() == 1)
    return fmt::format("{} must be greater than {}", subject, other - 1);
  return fmt::format("{} must be at least {}", subject, other);
}

std::string clause(const Condition& condition, bool is_nested) {
  const std::optional<Junction> junction = as_junction(condition);
  if (!junction) return comparison_in_words(plain_form(condition));
  std::vector<std::string> clauses;
  for (const Condition& part : junction->parts) clauses.push_back(clause(part, true));
  const std::string text = join(clauses, junction->needs_all ? " and " : ", or ");
  return is_nested && !junction->needs_all ? fmt::format("({})", text) : text;
}

}  // namespace

std::string in_words(const Condition& condition) { return clause(condition, false); }

}  // namespace transom
