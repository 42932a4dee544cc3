#include "formats/coreml/program/read/reader.h"

#include <algorithm>

#include "compose/training.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/read/families.h"
#include "formats/coreml/traits.h"
#include "import/size_record.h"
#include "import/source_ops.h"
#include "tensor/cast.h"

namespace transom::coreml {
namespace {

using mil::op_readers;

Location location_of(const Operation& op) { return {op.type, op.outputs.empty() ? "" : op.outputs[0].name}; }

void collect_unsupported(const Block& block, UnsupportedOps& unsupported) {
  for (const Operation& op : block.operations) {
    if (op.type != "const" && !op_readers().contains(op.type)) unsupported.add(location_of(op));
    for (const Block& inner : op.blocks) collect_unsupported(inner, unsupported);
  }
}

/// Adds the names that an op takes as a setting, such as an epsilon or a scale factor, and not as data.
void collect_settings(const Block& block, std::set<std::string_view>& names) {
  constexpr std::string_view kData[] = {"x",       "y",     "a",   "b",     "values", "data",
                                        "updates", "query", "key", "value", "gamma",  "input_bias"};
  for (const Operation& op : block.operations) {
    for (const auto& [parameter, arguments] : op.inputs) {
      const bool is_data = std::ranges::count(kData, parameter) > 0 || parameter.starts_with("weight") ||
                           parameter.starts_with("bias") || parameter.starts_with("peephole") ||
                           (parameter == "beta" && op.type.ends_with("_norm")) ||
                           (parameter == "alpha" && op.type == "prelu");
      if (!is_data || op.type.starts_with("constexpr_") || op.type == "fill")
        names.insert(arguments.begin(), arguments.end());
    }
    for (const Block& inner : op.blocks) collect_settings(inner, names);
  }
}

DeclaredInputs declared_inputs(const MilModel& model) {
  DeclaredInputs declared;
  for (const auto& [name, type] : model.main.inputs) {
    const std::vector<Feature>& features = type.kind == MilKind::state ? model.states : model.inputs;
    const auto described = std::ranges::find(features, name, &Feature::name);
    check(described != features.end(), "the description does not have the input \"{}\"", name);
    // Where the function fixes a size, it has the last word.
    Feature feature = *described;
    check(feature.shape.size() == type.shape.size(), "the description does not match the input \"{}\"", name);
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (type.shape[axis] == kUnknown) continue;
      feature.shape[axis] = type.shape[axis];
      if (axis < feature.ranges.size()) feature.ranges[axis] = {type.shape[axis], type.shape[axis]};
    }
    declare_input(declared, feature, dtype_of(type.dtype));
  }
  return declared;
}

/// The one list that is written as a value.
decltype(Classes::labels) class_labels(const Block& main) {
  for (const Operation& op : main.operations) {
    if (op.type != "const" || op.outputs[0].type.kind != MilKind::list) continue;
    if (op.texts.empty()) return to_ints(op.value);
    return op.texts;
  }
  return {};
}

}  // namespace

const std::map<std::string_view, mil::OpReader>& mil::op_readers() {
  static const auto readers = index_by_name({compression_ops(), control_ops(), elementwise_ops(), image_ops(),
                                             indexing_ops(), layout_ops(), network_ops(), random_ops()});
  return readers;
}

Scope Scope::nested() const {
  Scope inner(b_, version_);
  inner.outer_ = this;
  return inner;
}

Values Scope::read(const Block& block, const Values& inputs) {
  check(block.inputs.size() == inputs.size(), "a block takes {} values, and is given {}", block.inputs.size(),
        inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) names_[block.inputs[i].name] = {inputs[i]};
  compose::Training* training = outer_ == nullptr ? b_.training() : nullptr;
  std::set<std::string_view> settings;
  if (training != nullptr) collect_settings(block, settings);
  for (const Operation& op : block.operations) {
    const auto location = std::make_shared<const Location>(location_of(op));
    b_.set_location(location);
    with_context([&] { return location->str(); }, [&] { read_operation(op); });
    for (size_t i = 0; training != nullptr && i < op.outputs.size(); ++i) {
      const std::string& name = op.outputs[i].name;
      Value& value = names_.at(name).value;
      if (!value) continue;
      const bool is_weight =
          op.type == "const" && is_float(value.dtype()) && value.rank() > 0 && !settings.contains(name);
      value = is_weight ? training->weight(name, op.value, true) : training->named(name, value);
    }
  }
  Values outputs;
  for (const std::string& name : block.outputs) {
    outputs.push_back(look_up(name).value);
    check(static_cast<bool>(outputs.back()), "the output \"{}\" is a string", name);
  }
  return outputs;
}

void Scope::read_operation(const Operation& op) {
  if (op.type == "const") {
    const auto& [name, type] = op.outputs[0];
    const bool is_text = type.dtype == MilDType::string && type.kind == MilKind::tensor;
    names_[name] = is_text ? Named{{}, op.text} : Named{b_.constant(op.value)};
    return;
  }
  MilCall call(*this, op);
  const Values results = call.finish(op_readers().at(op.type)(call));
  for (size_t i = 0; i < results.size(); ++i) {
    b_.offer_label(results[i], op.outputs[i].name);
    names_[op.outputs[i].name] = {results[i]};
  }
}

Scope::Named Scope::look_up(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->names_.find(name); found != scope->names_.end()) return found->second;
  }
  fail("\"{}\" is used before it is defined", name);
}

void Scope::update_state(const std::string& name, Value value) {
  const Value before = look_up(name).value;
  check(outer_ == nullptr, "a state cannot be written inside a branch or a loop");
  check(before && before.dtype() == value.dtype(), "{} does not fit the state \"{}\"", value.type(), name);
  names_.at(name) = {b_.reshape(value, before.shape())};
}

Program mil::read(const MilModel& model, const InputRequests& requests) {
  UnsupportedOps unsupported;
  collect_unsupported(model.main, unsupported);
  unsupported.expect_none("`transom ops --format coreml` lists those that are.");

  DeclaredInputs declared = declared_inputs(model);
  const std::vector<Condition> guards = apply_recorded_sizes(model, declared);
  const ResolvedInputs resolved = resolve_inputs(declared, requests);

  Builder b;
  compose::Training training(b, requests.training);
  Scope scope(b, opset_version(model));
  Values outputs = scope.read(model.main, build_inputs(b, resolved, guards));
  check(!outputs.empty(), "the model has no output");
  std::vector<std::string> names = model.main.outputs;
  for (const Feature& state : model.states) {
    outputs.push_back(scope.look_up(state.name).value);
    check(static_cast<bool>(outputs.back()), "the state \"{}\" is a string", state.name);
    names.push_back(updated_state_name(state.name));
  }
  Program program{.signature = {resolved.names, names, resolved.default_sizes}, .warnings = interface_notes(model)};
  training.finish(outputs, program);
  program.graph = std::move(b).finish(outputs);
  read_traits(model, class_labels(model.main), program);
  return program;
}

std::vector<std::string> mil::supported_ops() {
  std::vector<std::string> names{"const"};
  for (const auto& entry : op_readers()) names.emplace_back(entry.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace transom::coreml
