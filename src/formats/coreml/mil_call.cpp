#include "formats/coreml/mil_call.h"

#include <algorithm>

#include "base/cast.h"

namespace transom::coreml {

const std::vector<std::string>& MilCall::names(std::string_view parameter) {
  const auto found = op_.inputs.find(parameter);
  check(found != op_.inputs.end() && !found->second.empty(), "the parameter {} is missing", parameter);
  read_.insert(found->first);
  return found->second;
}

Values MilCall::values(std::string_view parameter) {
  Values values;
  for (const std::string& name : names(parameter)) {
    values.push_back(look_up_(name).value);
    check(static_cast<bool>(values.back()), "the parameter {} is a string", parameter);
  }
  return values;
}

Value MilCall::value(std::string_view parameter) {
  const Values all = values(parameter);
  check(all.size() == 1, "the parameter {} has {} values", parameter, all.size());
  return all[0];
}

const Tensor& MilCall::constant(std::string_view parameter) {
  const Tensor* tensor = constant_of(value(parameter));
  if (tensor == nullptr) fail("the parameter {} is not a constant", parameter);
  return *tensor;
}

Ints MilCall::integers(std::string_view parameter) {
  const Tensor& tensor = constant(parameter);
  Ints values = to_ints(tensor);
  check(std::ranges::equal(values, to_doubles(tensor), std::equal_to<double>()),
        "the parameter {} is not a whole number", parameter);
  return values;
}

int64_t MilCall::integer(std::string_view parameter, int64_t fallback) {
  const Ints values = integers(parameter, {fallback});
  check(values.size() == 1, "the parameter {} is not one number", parameter);
  return values[0];
}

double MilCall::number(std::string_view parameter, double fallback) {
  return has(parameter) ? to_double(constant(parameter)) : fallback;
}

std::string_view MilCall::text(std::string_view parameter, std::string_view fallback) {
  return has(parameter) ? look_up_(names(parameter)[0]).text : fallback;
}

size_t MilCall::choice(std::string_view parameter, std::span<const std::string_view> choices) {
  const std::string_view given = text(parameter, choices[0]);
  const auto found = std::ranges::find(choices, given);
  check(found != choices.end(), "{} \"{}\" is not supported", parameter, given);
  return found - choices.begin();
}

Values MilCall::run_block(size_t index, const Values& inputs) {
  check(index < op_.blocks.size(), "a block is missing");
  return read_block_(op_.blocks[index], inputs);
}

void MilCall::expect_off(std::string_view parameter) { check(!flag(parameter), "{} is not supported", parameter); }

void MilCall::expect_all_read() const {
  for (const auto& entry : op_.inputs)
    check(read_.contains(entry.first), "the parameter {} is not supported", entry.first);
}

}  // namespace transom::coreml
