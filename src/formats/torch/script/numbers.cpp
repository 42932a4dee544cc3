#include <algorithm>

#include "formats/torch/aten/table.h"
#include "formats/torch/script/builtins.h"
#include "support/error.h"

namespace transom::torch::script {
namespace {

/// Operations with the meaning that an exported program's Python operators have.
constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
    {"add", "operator.add"},
    {"sub", "operator.sub"},
    {"mul", "operator.mul"},
    {"div", "operator.truediv"},
    {"floordiv", "operator.floordiv"},
    {"remainder", "operator.mod"},
    {"neg", "operator.neg"},
    {"eq", "operator.eq"},
    {"ne", "operator.ne"},
    {"lt", "operator.lt"},
    {"le", "operator.le"},
    {"gt", "operator.gt"},
    {"ge", "operator.ge"},
    {"prim.min", "torch.sym_min"},
    {"prim.max", "torch.sym_max"},
    {"floor", "math.floor"},
    {"ceil", "math.ceil"},
    {"int", "torch.sym_int"},
    {"float", "torch.sym_float"},
};

/// Functions that take any number as a float, and are the tensor op of the same name on it.
constexpr std::string_view kOfFloats[] = {
    "pow",  "sqrt", "exp",  "expm1", "log",   "log1p", "log10", "sin",   "cos",  "tan",   "asin",  "acos",
    "atan", "sinh", "cosh", "tanh",  "atan2", "erf",   "erfc",  "round", "fmod", "isnan", "isinf", "isfinite",
};

constexpr std::string_view kOfIntegers[] = {"__and__", "__or__", "__xor__", "__lshift__", "__rshift__"};

Object call_on(Builder& b, std::string_view op, const Objects& numbers, std::optional<DType> as_tensors = {}) {
  std::vector<NamedArgument> arguments;
  for (const Object& number : numbers)
    arguments.push_back({{}, as_tensors ? Argument(number.plain().to_value(b, *as_tensors)) : number.plain()});
  const Argument result = call_op(b, op, arguments, {});
  const Object number = result.is_tensor() ? number_from(b, result.tensor().read(b)) : result;
  return number.plain().dtype() == DType::boolean ? boolean(number.plain().condition()) : number;
}

std::optional<Object> call_logic(Builder& b, std::string_view name, const Objects& in) {
  if (name == "__not__") return boolean(negation(truth_of(b, in[0])));
  const bool of_bools = std::ranges::all_of(in, [](const Object& x) { return x.plain().dtype() == DType::boolean; });
  if (in.size() != 2) return std::nullopt;
  const auto truth = [&](size_t position) { return truth_of(b, in[position]); };
  if (name == "logical_and" || (of_bools && name == "__and__")) return boolean(both(truth(0), truth(1)));
  if (name == "logical_or" || (of_bools && name == "__or__")) return boolean(either(truth(0), truth(1)));
  return of_bools && name == "__xor__" ? std::optional(call_on(b, "operator.ne", in)) : std::nullopt;
}

/// The two halves of a loop over `range(start, stop, step)`, and other arithmetic without an operator.
std::optional<Object> call_arithmetic(Builder& b, std::string_view name, const Objects& in) {
  const auto size = [&](size_t position) { return in.at(position).plain().size(); };
  if (name == "__range_length") return Object::of(max(-floor_div(size(0) - size(1), size(2)), 0));
  if (name == "__derive_index") return Object::of(size(1) + size(0) * size(2));
  if (name == "__round_to_zero_floordiv")
    return number_from(b, b.trunc_div(b.scalar(DType::i64, size(0)), b.scalar(DType::i64, size(1))));
  if (name == "prim.abs") return call_on(b, "torch.sym_max", {in[0], call_on(b, "operator.neg", in)});
  if (name == "fabs") return call_on(b, "abs", in, DType::f64);
  if (name == "log" && in.size() == 2)
    return call_on(b, "operator.truediv",
                   {call_on(b, name, {in[0]}, DType::f64), call_on(b, name, {in[1]}, DType::f64)});
  if (name == "complex" && in.size() == 2)
    return Object::of(std::complex(in[0].plain().number(), in[1].plain().number()));
  return std::nullopt;
}

}  // namespace

std::optional<Object> call_number_builtin(World& world, std::string_view name, const Objects& arguments) {
  Builder& b = world.b;
  if (arguments.size() == 1 && name == "bool") return boolean(truth_of(b, arguments[0]));
  if (arguments.size() == 1 && arguments[0].as_tensor() != nullptr && (name == "int" || name == "float"))
    return number_from(b, arguments[0].plain().to_value(b, name == "int" ? DType::i64 : DType::f64));
  if (arguments.empty() || !std::ranges::all_of(arguments, &Object::is_number)) return std::nullopt;

  if (std::optional<Object> result = call_logic(b, name, arguments)) return result;
  if (std::optional<Object> result = call_arithmetic(b, name, arguments)) return result;
  for (const auto& [script_name, op] : kOperators) {
    if (script_name == name) return call_on(b, op, arguments);
  }
  if (std::ranges::count(kOfFloats, name) > 0) return call_on(b, name, arguments, DType::f64);
  if (std::ranges::count(kOfIntegers, name) > 0) return call_on(b, name, arguments, DType::i64);
  return std::nullopt;
}

bool is_number_builtin(std::string_view name) {
  return name == "bool" || name.starts_with("__") ||
         std::ranges::count(kOperators, name, &std::pair<std::string_view, std::string_view>::first) > 0;
}

Condition truth_of(Builder& b, const Object& x) {
  const Argument& value = x.plain();
  if (!value.is_tensor() && !is_inexact(value.dtype())) return value.condition();
  return number_from(
             b, value.is_tensor() ? value.to_value(b, DType::boolean) : b.not_equal(value.to_value(b, DType::f64), 0))
      .plain()
      .condition();
}

Object boolean(const Condition& condition) {
  return condition.difference().is_constant() ? Object::of(proves(condition)) : Object::of(condition);
}

}  // namespace transom::torch::script
