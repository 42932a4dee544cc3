#include "ir/ops/control.h"

#include <algorithm>

#include "ir/type_rule.h"

namespace transom {
namespace {

void expect_truth(const Type& type) {
  check(type == Type{DType::boolean, {}}, "a condition is one bool, not {}", type);
}

void expect_carried(TypeRule& rule, const Values& values) {
  check(values.size() == rule.input_count(), "a loop carries {} values, not {}", rule.input_count(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    check(values[i].dtype() == rule.input(i).dtype, "a loop turns {} into {}", rule.input(i), values[i].type());
  }
}

}  // namespace

Types If::types(TypeRule& rule) const {
  expect_truth(rule.only_input());
  check(rule.regions().size() == 2, "needs two regions");
  const Region& first = *rule.regions()[0];
  const Region& second = *rule.regions()[1];
  check(first.parameters.empty() && second.parameters.empty(), "a branch has no parameters");
  check(first.results.size() == second.results.size(), "the branches give different numbers of results");
  Types types;
  int used = 0;
  for (size_t i = 0; i < first.results.size(); ++i) {
    const Type& a = first.results[i].type();
    const Type& b = second.results[i].type();
    check(a.dtype == b.dtype && a.rank() == b.rank(), "the branches give {} and {}", a, b);
    check(used + a.rank() <= sizes.rank(), "lists too few sizes");
    types.push_back({a.dtype, sizes.between(used, used + a.rank())});
    used += a.rank();
  }
  return types;
}

Types While::types(TypeRule& rule) const {
  check(rule.regions().size() == 2, "needs two regions");
  const Region& test = *rule.regions()[0];
  const Region& step = *rule.regions()[1];
  check(test.results.size() == 1, "a loop has one condition");
  expect_truth(test.results[0].type());
  for (const Values* values : {&test.parameters, &step.parameters, &step.results}) expect_carried(rule, *values);
  Types types;
  for (size_t i = 0; i < rule.input_count(); ++i) {
    Type& type = types.emplace_back(rule.input(i));
    const Shape& carried = step.parameters[i].shape();
    for (const Value value : {test.parameters[i], step.parameters[i], step.results[i]}) {
      check(value.rank() == type.rank(), "a loop turns {} into {}", rule.input(i), value.type());
      for (int axis = 0; axis < std::min(type.rank(), carried.rank()); ++axis) {
        if (std::ranges::count(varying, carried[axis]) > 0) {
          type.shape[axis] = carried[axis];
        } else {
          rule.unify(type.shape[axis], value.dim(axis));
        }
      }
    }
  }
  return types;
}

}  // namespace transom
