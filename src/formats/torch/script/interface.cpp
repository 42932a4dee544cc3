#include "formats/torch/script/interface.h"

#include <algorithm>
#include <cmath>

#include "formats/torch/output_names.h"
#include "support/error.h"

namespace transom::torch::script {
namespace {

using Kind = Container::Kind;

constexpr int kDeepest = 16;
constexpr size_t kMostPorts = 4096;

/// The name of a container's item: its key, its field or its position.
std::string key_of(const Container& container, size_t position) {
  if (container.kind == Kind::dict) {
    const Object& key = container.items[position - 1];
    return key.as_text() != nullptr ? key.text() : std::to_string(key.integer());
  }
  const bool is_named = container.type != nullptr && position < container.type->fields.size();
  return is_named ? container.type->fields[position] : std::to_string(position);
}

bool is_key(const Container& container, size_t position) { return container.kind == Kind::dict && position % 2 == 0; }

void flatten(Builder& b, const Object& object, std::vector<std::string>& path, OutputNamer& namer,
             NamedOutputs& outputs) {
  if (object.is_none()) return;
  check(path.size() < kDeepest && outputs.values.size() < kMostPorts, "the result has too many parts");
  const auto descend = [&](std::string key, const Object& item) {
    path.push_back(std::move(key));
    flatten(b, item, path, namer, outputs);
    path.pop_back();
  };
  const Container* container = object.as_container();
  if (container == nullptr) {
    outputs.values.push_back(object.plain().to_value(b, object.plain().dtype()));
    outputs.names.push_back(namer.name(path));
  } else if (container->kind == Kind::instance) {
    for (const auto& [name, field] : container->fields) descend(name, field);
  } else {
    for (size_t i = 0; i < container->sequence().size(); ++i) {
      if (!is_key(*container, i)) descend(key_of(*container, i), container->items[i]);
    }
  }
}

}  // namespace

ScriptInputs::ScriptInputs(Heap& heap, const Function& forward, const Objects* example, const InputRequests& requests,
                           const NamedTensors& samples)
    : heap_(heap), requests_(requests), samples_(samples) {
  for (size_t i = 1; i < forward.parameters.size(); ++i) {
    const auto& [name, type, fallback] = forward.parameters[i];
    const bool is_optional = fallback || (type.kind == Expression::Kind::subscript && type.parts[0].text == "Optional");
    const bool is_any_later_fixed =
        std::ranges::any_of(std::span(forward.parameters).subspan(i + 1),
                            [&](const auto& later) { return requests.fixed.contains(later.name); });
    const bool has_example = example != nullptr && i <= example->size();
    const bool is_input = has_example || !is_optional || names_.size() < requested_count();
    if (take_fixed(forward.parameters[i]) || (!is_input && !fallback)) {
      patterns_.emplace_back();
    } else if (has_example) {
      patterns_.push_back(from_example(name, (*example)[i - 1], 0));
    } else if (is_input) {
      patterns_.push_back(
          with_context([&] { return fmt::format("argument {} of forward", forward.parameters[i].name); },
                       [&] { return from_type(forward.parameters[i].name, forward.parameters[i].type); }));
    } else if (is_any_later_fixed) {
      check(fallback->kind == Expression::Kind::literal, "fix the argument {} too, since a later one is fixed", name);
      fixed_.emplace(patterns_.size(), fallback->literal);
      patterns_.emplace_back();
    } else {
      break;
    }
  }
  check(requests_.fixed.empty(), "the model has no argument \"{}\" that is a number or may be None",
        requests_.fixed.empty() ? "" : requests_.fixed.begin()->first);
  requests_.inputs = in_order_of(names_, requests_.inputs);
}

bool ScriptInputs::take_fixed(const Function::Parameter& parameter) {
  const auto found = requests_.fixed.find(parameter.name);
  if (found == requests_.fixed.end()) return false;
  const Expression& type = parameter.type;
  const bool is_optional = type.kind == Expression::Kind::subscript && type.parts[0].text == "Optional";
  const std::string kind = (is_optional ? type.parts[1] : type).dotted_name();
  const std::optional<double> value = found->second;
  if (!value && is_optional) {
    fixed_.emplace(patterns_.size(), Object());
  } else if (value && kind == "float") {
    fixed_.emplace(patterns_.size(), Object::of(*value));
  } else if (value && (kind == "int" || kind == "bool")) {
    check(std::abs(*value) < 0x1p53 && *value == std::trunc(*value), "the argument {} cannot be {}", parameter.name,
          *value);
    fixed_.emplace(patterns_.size(),
                   kind == "int" ? Object::of(Dim(static_cast<int64_t>(*value))) : Object::of(*value != 0));
  } else {
    return false;
  }
  requests_.fixed.erase(found);
  return true;
}

bool ScriptInputs::is_float_for_integers(size_t position) const {
  const std::optional<Type>& traced = leaves_[position].example;
  return traced && is_integer(traced->dtype) && is_float(requests_.inputs[position].dtype.value_or(traced->dtype));
}

bool ScriptInputs::has_floats_for_integers() const {
  return std::ranges::any_of(axis_range(0, std::ssize(leaves_)), [&](size_t i) { return is_float_for_integers(i); });
}

size_t ScriptInputs::requested_count() const { return std::max(requests_.inputs.size(), samples_.size()); }

Object ScriptInputs::add_leaf(std::string name, Leaf leaf) {
  check(names_.size() < kMostPorts, "the model has too many inputs");
  names_.push_back(std::move(name));
  leaves_.push_back(std::move(leaf));
  return Object::of(Dim(int64_t{std::ssize(leaves_)} - 1));
}

Object ScriptInputs::from_example(const std::string& name, const Object& example, int depth) {
  if (const TensorRef* tensor = example.as_tensor()) return add_leaf(name, {tensor->type()});
  check(depth < kDeepest, "the example inputs are nested too deeply");
  Container pattern{example.container().kind, example.container().sequence()};
  for (size_t i = 0; i < pattern.items.size(); ++i) {
    if (!is_key(pattern, i))
      pattern.items[i] = from_example(name + "_" + key_of(pattern, i), pattern.items[i], depth + 1);
  }
  return heap_.add(std::move(pattern));
}

Object ScriptInputs::from_type(const std::string& name, const Expression& type) {
  const bool is_generic = type.kind == Expression::Kind::subscript;
  const std::string kind = (is_generic ? type.parts[0] : type).dotted_name();
  if (kind == "Tensor" || kind.empty()) return add_leaf(name, {});
  if (kind == "int" || kind == "float" || kind == "bool")
    return add_leaf(name, {.number = kind == "int" ? DType::i64 : kind == "float" ? DType::f32 : DType::boolean});
  check(is_generic && (kind == "Optional" || kind == "Tuple" || kind == "List" || kind == "Dict"),
        "a {} cannot be an input of a converted model; give it a default, or wrap the model", kind);
  const Expression& inner = type.parts[1];
  if (kind == "Optional") return from_type(name, inner);

  Container pattern{kind == "Tuple" ? Kind::tuple : kind == "List" ? Kind::list : Kind::dict};
  const auto add = [&](const Expression& item) {
    pattern.items.push_back(from_type(fmt::format("{}_{}", name, pattern.items.size()), item));
  };
  if (kind == "Tuple") {
    std::ranges::for_each(inner.kind == Expression::Kind::tuple ? std::span(inner.parts) : std::span(&inner, 1), add);
    return heap_.add(std::move(pattern));
  }
  // The code does not say how many there are, so a list or a dict takes all the inputs that are left.
  for (size_t position = names_.size(); position < std::max<size_t>(requested_count(), 1);
       position = std::max(position + 1, names_.size())) {
    if (kind == "List") {
      add(inner);
      continue;
    }
    const std::string key = position < requests_.inputs.size() ? requests_.inputs[position].name
                            : position < samples_.size()       ? samples_[position].first
                                                               : name;
    check(!key.empty(), "the inputs need names, which become the dict's keys");
    pattern.items.push_back(Object::of(key));
    pattern.items.push_back(from_type(key, inner.parts.at(1)));
  }
  return heap_.add(std::move(pattern));
}

const Tensor* ScriptInputs::sample_for(size_t position) const {
  const bool is_renamed = position < requests_.inputs.size() && !requests_.inputs[position].name.empty();
  const auto named = std::ranges::find(samples_, is_renamed ? requests_.inputs[position].name : names_[position],
                                       &NamedTensors::value_type::first);
  if (named != samples_.end()) return &named->second;
  return position < samples_.size() && samples_[position].first.empty() ? &samples_[position].second : nullptr;
}

/// The type that gives an input whatever the request leaves open.
std::optional<Type> ScriptInputs::model_for(size_t position) const {
  const Tensor* sample = sample_for(position);
  return sample != nullptr ? Type::of(*sample) : leaves_[position].example;
}

bool ScriptInputs::has_shapes() const {
  return std::ranges::all_of(axis_range(0, std::ssize(leaves_)), [&](size_t i) {
    return leaves_[i].number || model_for(i) || (i < requests_.inputs.size() && requests_.inputs[i].shape);
  });
}

bool ScriptInputs::list_traced_sizes(const Types& types, FrozenSizes& frozen) const {
  bool found = false;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    const std::optional<Type>& traced = leaves_[i].example;
    for (int axis = 0; traced && axis < std::min(traced->rank(), types[i].rank()); ++axis) {
      if (types[i].shape[axis].is_constant()) continue;
      frozen.add_size(traced->shape[axis].value(), types[i].shape[axis]);
      found = true;
    }
  }
  return found;
}

DeclaredInputs ScriptInputs::declare(std::optional<DType> usual_float, bool keeps_floats) const {
  check(has_shapes(),
        "this TorchScript file does not record the shapes of its inputs ({}); give them, as in --input {}:1x3x224x224 "
        "or inputs=[TensorType(shape=...)]",
        join(names_), names_.empty() ? "" : names_[0]);
  DeclaredInputs declared{.names = names_};
  std::map<std::string, Dim> symbols;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    const InputSpec spec = i < requests_.inputs.size() ? requests_.inputs[i] : InputSpec();
    const std::optional<Type>& example = leaves_[i].example;
    const std::optional<Type> model = model_for(i);
    const DType asked = spec.dtype.value_or(model ? model->dtype : DType::f32);
    Type& type = declared.types.emplace_back(Type{
        example ? example->dtype : leaves_[i].number.value_or(is_float(asked) ? usual_float.value_or(asked) : asked)});
    if (keeps_floats && is_float_for_integers(i)) type.dtype = usual_float.value_or(DType::f32);
    if (leaves_[i].number) continue;
    if (!spec.shape) {
      type.shape = model->shape;
      continue;
    }
    // A trace holds only for the rank that it saw.
    if (example && example->rank() == 0 && spec.shape->size() == 1) continue;
    const std::span<const AxisSpec> axes = example ? axes_for(spec, example->rank()) : std::span(*spec.shape);
    check(!example || example->rank() == std::ssize(axes), "the input \"{}\" was traced with {} axes, not {}",
          names_[i], example ? example->rank() : 0, spec.shape->size());
    for (const AxisSpec& axis : axes) {
      const auto* name = std::get_if<std::string>(&axis);
      if (name == nullptr) {
        type.shape.emplace_back(std::get<int64_t>(axis));
        continue;
      }
      const auto size = std::ranges::find(requests_.sizes, *name, &SizeSpec::name);
      const int64_t lowest = size != requests_.sizes.end() && size->lowest == 0 ? 0 : 1;
      const auto [symbol, is_new] = symbols.try_emplace(*name, Dim::symbol(*name, {lowest, Range::kUnbounded}));
      if (is_new && model && type.rank() < model->rank())
        declared.default_sizes.bind(symbol->second, std::max(model->shape[type.rank()].value(), lowest));
      type.shape.push_back(symbol->second);
    }
  }
  return declared;
}

Objects ScriptInputs::nest(Builder& b, const Values& inputs) const {
  Objects arguments;
  for (const Object& pattern : patterns_) arguments.push_back(fill(b, pattern, inputs));
  for (const auto& [position, value] : fixed_) arguments[position] = value;
  return arguments;
}

Object ScriptInputs::fill(Builder& b, const Object& pattern, const Values& inputs) const {
  if (pattern.is_none()) return pattern;
  if (pattern.is_number()) {
    const Value input = inputs[pattern.integer()];
    if (leaves_[pattern.integer()].number) return number_from(b, input);
    const TensorRef tensor(input);
    mark_contiguous(tensor);
    return Argument(tensor);
  }
  Container filled = pattern.container();
  for (size_t i = 0; i < filled.items.size(); ++i) {
    if (!is_key(filled, i)) filled.items[i] = fill(b, filled.items[i], inputs);
  }
  return heap_.add(std::move(filled));
}

NamedOutputs flatten_result(Builder& b, const Object& result, const std::vector<std::string>& input_names) {
  NamedOutputs outputs;
  OutputNamer namer(input_names);
  std::vector<std::string> path;
  with_context([] { return "the model's result"; }, [&] { flatten(b, result, path, namer, outputs); });
  check(!outputs.values.empty(), "the model returns no tensor");
  return outputs;
}

}  // namespace transom::torch::script
