#include <algorithm>

#include "formats/torch/script/builtins.h"
#include "formats/torch/script/interpreter.h"
#include "support/error.h"
#include "support/text.h"

namespace transom::torch::script {
namespace {

using Kind = Expression::Kind;

constexpr std::string_view kUserCode = "__torch__";

/// `isinstance`, where `type` may be a tuple of types. Lists and dicts are told apart by their first item.
bool has_type(const Object& x, const Expression& type) {
  const auto matches = [&](const Expression& option) { return has_type(x, option); };
  if (type.kind == Kind::tuple) return std::ranges::any_of(type.parts, matches);
  const bool is_generic = type.kind == Kind::subscript;
  const std::string name = (is_generic ? type.parts[0] : type).dotted_name();
  if (is_generic && (name == "Optional" || name == "Union"))
    return (name == "Optional" && x.is_none()) || matches(type.parts[1]);
  if (x.as_container() == nullptr) {
    const Argument& plain = x.plain();
    if (!plain.is_number()) return name == (plain.is_tensor() ? "Tensor" : plain.is_none() ? "NoneType" : "str");
    constexpr std::string_view kNumbers[] = {"bool", "int", "float", "complex"};
    return name == "number" || name == kNumbers[static_cast<size_t>(kind_of(plain.dtype()))];
  }
  const Container& container = x.container();
  if (container.type != nullptr && name.ends_with("." + container.type->name)) return true;
  if (container.kind == Container::Kind::instance) return false;
  const Objects& items = container.sequence();
  const auto items_match = [&](size_t count) {
    const Expression& inner = type.parts[1];
    const auto wanted = inner.kind == Kind::tuple ? std::span(inner.parts) : std::span(&inner, 1);
    return std::ranges::equal(std::span(items).first(std::min(count, items.size())), wanted, has_type);
  };
  if (container.kind == Container::Kind::tuple)
    return name == "tuple" || (name == "Tuple" && is_generic && items_match(items.size()));
  const bool is_dict = container.kind == Container::Kind::dict;
  if (!is_generic || name != (is_dict ? "Dict" : "List")) return name == (is_dict ? "dict" : "list");
  check(!items.empty(), "cannot tell the type of an empty list or dict");
  return items_match(is_dict ? 2 : 1);
}

/// The op's name in the ATen table: "torch.add" is "add", and "ops.torchvision.nms" is "torchvision.nms".
std::string_view table_name(std::string_view name) {
  for (const std::string_view prefix : {"torch.", "ops.aten.", "ops."}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

}  // namespace

Object Interpreter::evaluate(Frame& frame, const Expression& expression, int64_t count) {
  const Nesting nesting(*this);
  switch (expression.kind) {
    case Kind::literal: return expression.literal;
    case Kind::name: {
      const auto variable = frame.variables.fields.find(expression.text);
      return variable != frame.variables.fields.end() ? variable->second : Global{expression.text};
    }
    case Kind::attribute: return attribute_of(frame, evaluate(frame, expression.parts[0]), expression.text);
    case Kind::call: return evaluate_call(frame, expression, count);
    case Kind::tuple: return world_.heap.tuple(evaluate_parts(frame, expression));
    case Kind::list: {
      Object list = world_.heap.list(evaluate_parts(frame, expression));
      if (watcher_ != nullptr) watcher_->note_list(list, expression);
      return list;
    }
    case Kind::dict: return world_.heap.add({Container::Kind::dict, evaluate_parts(frame, expression)});
    case Kind::keyword:
    case Kind::subscript:
    case Kind::slice: break;
  }
  const Objects parts = evaluate_parts(frame, expression);
  if (expression.kind == Kind::slice) return slice_of(world_, parts[0], parts[1], parts[2], 1);
  return item_of(world_, parts[0], parts.at(1));
}

Objects Interpreter::evaluate_parts(Frame& frame, const Expression& expression) {
  Objects values;
  for (const Expression& part : expression.parts) values.push_back(evaluate(frame, part));
  return values;
}

Object Interpreter::evaluate_call(Frame& frame, const Expression& call, int64_t count) {
  if (std::optional<Object> result = evaluate_special_form(frame, call)) return *result;
  const Expression& callee = call.parts[0];
  const bool is_member = callee.kind == Kind::attribute;
  const Object owner = evaluate(frame, is_member ? callee.parts[0] : callee);

  Arguments arguments;
  for (const Expression& argument : std::span(call.parts).subspan(1)) {
    if (argument.kind == Kind::keyword) {
      arguments.keywords.emplace_back(argument.text, evaluate(frame, argument.parts[0]));
    } else {
      arguments.positional.push_back(evaluate(frame, argument));
    }
  }
  if (const Global* global = owner.as_global()) {
    const std::string name = is_member ? global->name + "." + callee.text : global->name;
    if (watcher_ == nullptr || !name.starts_with("torch."))
      return call_global(frame, name, std::move(arguments), call.offset, count);
    Object result = call_global(frame, name, arguments, call.offset, count);
    if (result.as_tensor() != nullptr) watcher_->note_call(table_name(name), call, arguments, world_.b);
    return result;
  }
  if (owner.as_tensor() == nullptr)
    return call_method(frame, owner, is_member ? callee.text : "forward", std::move(arguments));
  arguments.positional.insert(arguments.positional.begin(), owner);
  return call_global(frame, "torch." + callee.text, std::move(arguments), call.offset, count);
}

/// The calls that take a type or a name, and so cannot have all their arguments evaluated.
std::optional<Object> Interpreter::evaluate_special_form(Frame& frame, const Expression& call) {
  if (call.parts[0].kind != Kind::name) return std::nullopt;
  const std::string& name = call.parts[0].text;
  if (name == "uninitialized") return Unknown{};
  if (call.parts.size() != 3) return std::nullopt;
  const Expression& first = call.parts[1];
  const Expression& second = call.parts[2];
  if (name == "getattr") return attribute_of(frame, evaluate(frame, first), evaluate(frame, second).text());
  if (name == "unchecked_cast") return evaluate(frame, second);
  if (name == "isinstance") return Object::of(has_type(evaluate(frame, first), second));
  if (name != "annotate") return std::nullopt;

  // This is also how a tensor is passed where an op takes a number.
  Object value = evaluate(frame, second);
  const std::string type = first.dotted_name();
  if (value.as_tensor() == nullptr || (type != "number" && type != "int" && type != "float")) return value;
  return call_global(frame, type == "number" ? "torch.item" : type, {{value}}, call.offset, 0);
}

Object Interpreter::call_global(Frame& frame, const std::string& name, Arguments arguments, size_t offset,
                                int64_t count) {
  if (!name.starts_with(kUserCode)) {
    const std::string_view op = table_name(name);
    locate(frame, offset, name.starts_with("torch.") ? fmt::format("aten.{}", op) : std::string(op));
    return operations_.call(op, std::move(arguments), count);
  }
  if (const Function* function = code_.find_function(name))
    return call_function(*function, std::move(arguments), frame.module);
  const bool is_bare = name.ends_with(".__new__");
  const Class* type = code_.find_class(is_bare ? name.substr(0, name.rfind('.')) : name);
  check(type != nullptr && arguments.keywords.empty(), "{} is not defined", name);
  if (is_bare) return world_.heap.add({.kind = Container::Kind::instance, .type = type});
  check(type->base == "NamedTuple", "cannot call the class {}", name);
  return world_.heap.add({.items = std::move(arguments.positional), .type = type});
}

Object Interpreter::attribute_of(Frame& frame, const Object& owner, const std::string& name) {
  if (const Global* global = owner.as_global()) return attribute_of_global(frame, global->name, name);
  if (owner.as_unknown() != nullptr && !owner.is_uninitialized()) return owner;
  const Container& container = owner.container();
  if (const auto field = container.fields.find(name); field != container.fields.end()) return field->second;
  check(container.type != nullptr, "a collection has no attribute {}", name);
  const Class& type = *container.type;
  if (const auto constant = type.constants.find(name); constant != type.constants.end())
    return evaluate(frame, constant->second);
  const auto position = static_cast<size_t>(std::ranges::find(type.fields, name) - type.fields.begin());
  check(position < container.items.size(), "{} has no attribute {}", type.name, name);
  return container.items[position];
}

Object Interpreter::attribute_of_global(Frame& frame, const std::string& owner, const std::string& name) {
  if (owner == "CONSTANTS") {
    const int64_t index = parse_integer(std::string_view(name).substr(1)).value_or(-1);
    check(constants_ != nullptr && index >= 0 && index < std::ssize(constants_->items), "there is no constant {}",
          name);
    return constants_->items[index];
  }
  const Class* type = owner.starts_with(kUserCode) ? code_.find_class(owner) : nullptr;
  if (type == nullptr || type->base != "Enum" || !type->constants.contains(name)) return Global{owner + "." + name};
  return world_.heap.add({.kind = Container::Kind::instance,
                          .fields = {{"name", Object::of(name)}, {"value", evaluate(frame, type->constants.at(name))}},
                          .type = type});
}

}  // namespace transom::torch::script
