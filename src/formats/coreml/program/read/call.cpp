#include "formats/coreml/program/read/call.h"

#include <algorithm>
#include <cctype>

#include "tensor/cast.h"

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
    values.push_back(scope_.look_up(name).value);
    check(static_cast<bool>(values.back()), "the parameter {} is a string", parameter);
  }
  return values;
}

Value MilCall::value(std::string_view parameter) {
  const Values all = values(parameter);
  check(all.size() == 1, "the parameter {} has {} values", parameter, all.size());
  return all[0];
}

Value MilCall::wide(std::string_view parameter) {
  widened_ = true;
  if (!has(parameter)) return {};
  const Value narrow = value(parameter);
  const Tensor* tensor = constant_of(narrow);
  return tensor != nullptr ? b.constant(cast(*tensor, DType::f32)) : b.cast(narrow, DType::f32);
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

int64_t MilCall::integer(std::string_view parameter) {
  const Ints values = integers(parameter);
  check(values.size() == 1, "the parameter {} is not one number", parameter);
  return values[0];
}

double MilCall::number(std::string_view parameter) {
  check(constant(parameter).size() == 1, "the parameter {} is not one number", parameter);
  return to_double(constant(parameter));
}

std::string_view MilCall::text(std::string_view parameter, std::string_view fallback) {
  return has(parameter) ? scope_.look_up(names(parameter)[0]).text : fallback;
}

size_t MilCall::choice(std::string_view parameter, std::initializer_list<std::string_view> choices, size_t usual) {
  const std::string_view given = text(parameter, choices.begin()[usual]);
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* found = std::ranges::find_if(
      choices, [&](std::string_view known) { return std::ranges::equal(known, given, {}, lower, lower); });
  check(found != choices.end(), "{} \"{}\" is not supported", parameter, given);
  return found - choices.begin();
}

Values MilCall::run_block(size_t index, const Values& inputs) {
  check(index < op_.blocks.size(), "a block is missing");
  return scope_.nested().read(op_.blocks[index], inputs);
}

void MilCall::expect_all_read() const {
  for (const auto& entry : op_.inputs)
    check(read_.contains(entry.first), "the parameter {} is not supported", entry.first);
}

Values MilCall::finish_undeclared(Values results, DType dtype) {
  expect_all_read();
  for (Value& result : results) {
    if (widened_ && result.dtype() == DType::f32) result = b.cast(result, dtype);
  }
  return results;
}

Values MilCall::finish(Values results) {
  expect_all_read();
  check(results.size() == op_.outputs.size(), "gives {} results, and the file lists {}", results.size(),
        op_.outputs.size());
  // A classifier's results are a label and a dictionary, which are not tensors in the file.
  if (op_.type == "classify") return results;
  for (size_t i = 0; i < results.size(); ++i) results[i] = as_declared(results[i], op_.outputs[i].type);
  return results;
}

/// A device trusts the declared type, so a disagreement is an error in the file.
Value MilCall::as_declared(Value value, const MilType& declared) {
  if (declared.kind == MilKind::list && value.rank() == 0) return value;  // Only its length is being worked out.
  const DType dtype = dtype_of(declared.dtype);
  if (widened_ && value.dtype() == DType::f32) value = b.cast(value, dtype);
  Ints sizes = declared.shape;
  if (declared.kind == MilKind::list) sizes.insert(sizes.begin(), kUnknown);
  check(value.dtype() == dtype && value.rank() == std::ssize(sizes), "gives {}, but declares {}[{}]", value.type(),
        short_name(dtype), join(sizes));
  Shape shape = value.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (sizes[axis] != kUnknown) shape[axis] = b.unify(shape[axis], sizes[axis]);
  }
  value = b.reshape(value, shape);
  // The builder folds arithmetic on sizes, but not the detours through floats and bools that converters take.
  const std::optional<Shape> known = dtype == DType::i32 && !sizes_of(value) ? known_sizes(value) : std::nullopt;
  return known ? b.build(Sizes{*known, dtype, value.rank() == 0}, {}) : value;
}

}  // namespace transom::coreml
