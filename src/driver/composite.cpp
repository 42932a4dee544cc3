#include "driver/composite.h"

#include <algorithm>

#include "formats/torch/custom.h"
#include "import/computed_sizes.h"

namespace transom {
namespace {

using torch::Argument;

Value to_vector(Builder& b, const Argument::List& numbers) {
  const auto is_size = [](const Argument& x) { return x.as<Dim>() != nullptr; };
  if (std::ranges::all_of(numbers, is_size)) {
    Shape sizes;
    for (const Argument& number : numbers) sizes.push_back(number.size());
    return b.sizes(sizes);
  }
  DType dtype = DType::boolean;
  for (const Argument& number : numbers) dtype = torch::promote_types(dtype, number.dtype());
  Values elements;
  for (const Argument& number : numbers) elements.push_back(number.to_value(b, dtype));
  const Value vector = b.stack(elements, 0);
  const std::optional<Tensor> known = coreml::mil::known_contents(vector);
  return known ? b.constant(*known) : vector;
}

TorchOperand to_operand(Builder& b, const torch::NamedArgument& given) {
  const Argument& x = given.value;
  const std::string name(given.name);
  if (x.is_none()) return {name};
  if (const auto* text = x.as<std::string>()) return {name, *text};
  // TorchScript has only the number of a dtype.
  if (const auto* dtype = x.as<DType>()) return {name, b.scalar(DType::i64, torch::code_of(*dtype)), true};
  if (!x.is_list()) return {name, x.to_value(b, x.dtype()), x.is_number() || x.tensor().is_number()};
  if (std::ranges::all_of(x.list(), &Argument::is_number)) return {name, to_vector(b, x.list()), true};
  std::vector<std::optional<Value>> tensors;
  for (const Argument& item : x.list())
    tensors.push_back(item.is_none() ? std::nullopt : std::optional(item.tensor().read(b)));
  return {name, tensors};
}

Argument translate(const Translation& translation, Builder& b, const torch::CustomCall& call) {
  TorchCall described{std::string(call.op), call.in_place, b.location()->node, b.location()->str()};
  for (const torch::NamedArgument& argument : call.arguments) described.operands.push_back(to_operand(b, argument));
  const TorchResults translated = translation(b, described);

  // A definition gives copies. So where PyTorch gives a view, a later write to either tensor must not go unnoticed.
  const auto to_tensor = [&](Value value) {
    const torch::TensorRef tensor(value);
    for (const size_t position : translated.viewed) tensor.may_share_with(call.arguments.at(position).value.tensor());
    return Argument(tensor);
  };
  Argument::List results;
  for (const auto& result : translated.values) {
    if (const auto* value = std::get_if<Value>(&result)) {
      results.push_back(to_tensor(*value));
      continue;
    }
    Argument::List items;
    for (const Value item : std::get<Values>(result)) items.push_back(to_tensor(item));
    results.emplace_back(std::move(items));
  }
  return results.size() == 1 ? results[0] : Argument(results);
}

}  // namespace

void define_torch_op(const std::string& name, Translation translation) {
  if (!translation) return torch::define_custom_op(name, {});
  torch::define_custom_op(name, std::bind_front(translate, std::move(translation)));
}

std::optional<Shape> symbolic_contents(Value value) { return known_sizes(value); }

}  // namespace transom
