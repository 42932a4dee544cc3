#include "formats/torch/aten/call.h"

#include <algorithm>

namespace transom::torch {

const Argument& Call::operator[](std::string_view name) {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  if (found == parameters_.end()) fail_internally("there is no parameter {}", name);
  found->unread = false;
  return found->value;
}

bool Call::has(std::string_view name) {
  const auto found = std::ranges::find(parameters_, name, &Parameter::name);
  return found != parameters_.end() && !found->value.is_none();
}

template <class Convert>
auto Call::converted(std::string_view name, const Convert& convert) {
  const Argument& argument = (*this)[name];
  return with_context([&] { return fmt::format("argument {}", name); }, [&] { return convert(argument); });
}

Value Call::tensor(std::string_view name) {
  return converted(name, [&](const Argument& argument) { return argument.tensor().read(b); });
}

Value Call::operand(std::string_view name, DType dtype) {
  return converted(name, [&](const Argument& argument) { return argument.to_value(b, dtype); });
}

Values Call::tensors(std::string_view name) {
  return converted(name, [&](const Argument& argument) {
    check(!argument.list().empty(), "the list is empty");
    const DType dtype = result_type(argument.list());
    Values values;
    for (const Argument& item : argument.list()) values.push_back(item.to_value(b, dtype));
    return values;
  });
}

Dim Call::size(std::string_view name) {
  return converted(name, [](const Argument& argument) { return argument.size(); });
}

Shape Call::sizes(std::string_view name) {
  return converted(name, [](const Argument& argument) {
    if (argument.as<Argument::List>() == nullptr) return Shape{argument.size()};
    Shape sizes;
    for (const Argument& item : argument.list()) sizes.push_back(item.size());
    return sizes;
  });
}

Ints Call::per_axis(std::string_view name, int64_t count) {
  Ints values = integers(name);
  if (values.size() == 1) values.resize(count, values[0]);
  check(std::ssize(values) == count, "argument {} has {} entries for {} axes", name, values.size(), count);
  return values;
}

double Call::number(std::string_view name) {
  return converted(name, [](const Argument& argument) { return argument.number(); });
}

const std::string& Call::text(std::string_view name) {
  const auto* text = (*this)[name].as<std::string>();
  if (text == nullptr) fail("argument {} is not a string", name);
  return *text;
}

DType Call::dtype_or(DType fallback) {
  if (!has("dtype")) return fallback;
  return converted("dtype", [](const Argument& argument) { return argument.named_dtype(); });
}

void Call::expect_all_read() const {
  for (const Parameter& parameter : parameters_)
    check(!parameter.unread, "the argument {} is not supported here", parameter.name);
}

}  // namespace transom::torch
