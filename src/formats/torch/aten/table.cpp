#include "formats/torch/aten/table.h"

#include <algorithm>
#include <map>

#include "support/scanner.h"
#include "support/text.h"

namespace transom::torch {
namespace {

/// These say where a tensor lives and never what it holds, so any op may be given them.
constexpr std::string_view kPlacement[] = {"layout",        "device",       "pin_memory",
                                           "memory_format", "non_blocking", "requires_grad"};

using KindTest = bool (*)(const Argument&);

KindTest kind_named(std::string_view name) {
  constexpr std::pair<std::string_view, KindTest> kKinds[] = {
      {"tensor", [](const Argument& x) { return x.is_tensor(); }},
      {"number", [](const Argument& x) { return x.is_number(); }},
      {"bool", [](const Argument& x) { return x.is_number() && x.dtype() == DType::boolean; }},
      {"ints", [](const Argument& x) { return x.as<Dim>() != nullptr || x.is_list(); }},
      {"list", [](const Argument& x) { return x.is_list(); }},
      {"text", [](const Argument& x) { return x.as<std::string>() != nullptr; }},
  };
  for (const auto& [kind, test] : kKinds) {
    if (kind == name) return test;
  }
  fail_internally("there is no kind of argument called {}", name);
}

struct Form {
  struct Parameter {
    std::string_view name;
    KindTest accepts;
    std::optional<Argument> fallback;
    bool inert;
  };
  std::vector<Parameter> parameters;
  Argument (*read)(Call&);
};

Argument parse_default(Scanner& in) {
  if (in.accept("None")) return {};
  if (in.accept("True")) return Argument::of(true);
  if (in.accept("False")) return Argument::of(false);
  if (in.sees("'")) return Argument::of(std::string(in.quoted()));
  if (in.accept("[")) {
    Argument::List items;
    in.list_until("]", [&] { items.push_back(parse_default(in)); });
    return items;
  }
  const double number = in.number();
  const auto whole = static_cast<int64_t>(number);
  return static_cast<double>(whole) == number ? Argument::of(Dim(whole)) : Argument::of(number);
}

using Table = std::map<std::string_view, std::vector<Form>>;

void add_to(Table& table, const AtenOp& op) {
  const size_t open = op.signature.find('(');
  Form form{{}, op.read};
  Scanner in(op.signature.substr(open + 1));
  in.list_until(")", [&] {
    const bool inert = in.accept("~");
    const std::string_view name = in.identifier();
    const KindTest accepts = in.accept(":") ? kind_named(in.identifier()) : nullptr;
    form.parameters.push_back({name, accepts, in.accept("=") ? std::optional(parse_default(in)) : std::nullopt, inert});
  });
  for (const std::string_view name : split(op.signature.substr(0, open), "|")) table[name].push_back(form);
}

std::vector<Family> all_families() {
  std::vector<Family> families = tensor_families();
  for (const Family& family : nn_families()) families.push_back(family);
  families.push_back(scalar_ops());
  families.push_back(query_ops());
  return families;
}

const Table& table() {
  static const Table forms = [] {
    Table all;
    for (const Family& family : all_families()) {
      for (const AtenOp& op : family.ops) add_to(all, op);
    }
    return all;
  }();
  return forms;
}

enum class Variant : uint8_t { plain, in_place, copying };

struct Lookup {
  const std::vector<Form>* forms = nullptr;
  Variant variant = Variant::plain;
};

Lookup look_up(std::string_view name) {
  const auto find = [](std::string_view plain, Variant variant) {
    const auto found = table().find(plain);
    return found == table().end() ? Lookup() : Lookup{&found->second, variant};
  };
  if (table().contains(name)) return find(name, Variant::plain);
  if (name.starts_with("__i")) return find(fmt::format("__{}", name.substr(3)), Variant::in_place);
  if (name.ends_with('_')) return find(name.substr(0, name.size() - 1), Variant::in_place);
  if (name.ends_with("_copy")) return find(name.substr(0, name.size() - 5), Variant::copying);
  return {};
}

std::optional<std::vector<Call::Parameter>> bind(const Form& form, const std::vector<NamedArgument>& arguments) {
  std::vector<const Argument*> given(form.parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view name = arguments[i].name;
    // ATen is not consistent in calling the first tensor `self` or `input`.
    const bool leads = (name == "self" || name == "input") && !given.empty() && i == 0 &&
                       (form.parameters[0].name == "self" || form.parameters[0].name == "input");
    const size_t slot = name.empty() || leads ? i
                                              : std::ranges::find(form.parameters, name, &Form::Parameter::name) -
                                                    form.parameters.begin();
    if (slot < given.size()) {
      given[slot] = &arguments[i].value;
    } else if (std::ranges::count(kPlacement, name) == 0) {
      return std::nullopt;
    }
  }
  std::vector<Call::Parameter> bound;
  for (size_t slot = 0; slot < given.size(); ++slot) {
    const auto& [name, accepts, fallback, inert] = form.parameters[slot];
    if (given[slot] != nullptr) {
      if (accepts != nullptr && !given[slot]->is_none() && !accepts(*given[slot])) return std::nullopt;
      bound.push_back({name, *given[slot], !inert && !given[slot]->is_none()});
    } else if (fallback) {
      bound.push_back({name, *fallback});
    } else {
      return std::nullopt;
    }
  }
  return bound;
}

Argument copied(Builder& b, const Argument& result) {
  if (result.is_tensor()) return result.tensor().read(b);
  Argument::List copies;
  for (const Argument& item : result.list()) copies.push_back(copied(b, item));
  return copies;
}

Argument written_back(Builder& b, const TensorRef& self, const TensorRef& result) {
  // `squeeze_` and its kin change how the memory is seen, not what it holds.
  if (result.shares_memory_with(self)) return result;
  const Type type = self.type();
  self.write(b, b.reshape(b.expand(b.cast(result.read(b), type.dtype), type.shape), type.shape));
  return self;
}

}  // namespace

bool is_supported(std::string_view name) { return look_up(name).forms != nullptr; }

Argument call_op(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                 const ResultHints& hints) {
  if (!arguments.empty() && arguments.back().name == "out" && arguments.back().value.is_tensor()) {
    const TensorRef& out = arguments.back().value.tensor();
    const Value result = call_op(b, name, {arguments.begin(), arguments.end() - 1}, hints).tensor().read(b);
    check(result.shape() == out.type().shape, "cannot resize the argument out from {} to {}", out.type(),
          result.type());
    out.write(b, b.cast(result, out.type().dtype));
    return out;
  }
  const auto [forms, variant] = look_up(name);
  if (forms == nullptr) fail("this op is not supported");
  for (const Form& form : *forms) {
    auto parameters = bind(form, arguments);
    if (!parameters) continue;
    Call call(b, std::move(*parameters), hints);
    Argument result = form.read(call);
    call.expect_all_read();
    if (variant == Variant::in_place) return written_back(b, call.self_ref(), result.tensor());
    return variant == Variant::copying ? copied(b, result) : result;
  }
  std::vector<std::string_view> names;
  names.reserve(arguments.size());
  for (const auto& [keyword, value] : arguments) names.push_back(keyword.empty() ? value.kind_name() : keyword);
  fail("the overload with the arguments ({}) is not supported", join(names));
}

std::vector<std::pair<std::string, std::vector<std::string>>> supported_ops_by_family() {
  std::vector<std::pair<std::string, std::vector<std::string>>> groups;
  for (const Family& family : all_families()) {
    Table forms;
    for (const AtenOp& op : family.ops) add_to(forms, op);
    std::vector<std::string>& names = groups.emplace_back(family.title, std::vector<std::string>()).second;
    for (const auto& entry : forms) names.emplace_back(entry.first);
  }
  return groups;
}

std::vector<std::string_view> parameter_names(std::string_view name, const std::vector<NamedArgument>& arguments) {
  const std::vector<Form>* forms = look_up(name).forms;
  if (forms == nullptr) return {};
  const auto form = std::ranges::find_if(*forms, [&](const Form& one) { return bind(one, arguments).has_value(); });
  std::vector<std::string_view> names;
  for (size_t i = 0; form != forms->end() && i < arguments.size(); ++i)
    names.push_back(arguments[i].name.empty() ? form->parameters[i].name : arguments[i].name);
  return names;
}

std::vector<std::string> supported_ops() {
  std::vector<std::string> names;
  for (const auto& entry : table()) names.emplace_back(entry.first);
  return names;
}

}  // namespace transom::torch
