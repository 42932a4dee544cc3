#include "formats/torch/state.h"

#include <algorithm>

#include "support/error.h"
#include "tensor/cast.h"

namespace transom::torch {
namespace {

std::string output_name(const StateSpec& state) { return state.name + "_updated"; }

bool is_all_zeros(const Tensor& tensor) {
  const Tensor wide = cast(tensor, DType::f32);
  return std::all_of(wide.data<float>(), wide.data<float>() + wide.size(), [](float x) { return x == 0; });
}

}  // namespace

States::States(std::vector<StateSpec> requests, const std::vector<std::string>& buffers)
    : requests_(std::move(requests)) {
  for (StateSpec& state : requests_) {
    check(std::ranges::count(buffers, state.buffer) > 0, "the model has no buffer \"{}\" to make a state of; {}",
          state.buffer, buffers.empty() ? "it has no buffers" : "its buffers are " + join(buffers));
    check(std::ranges::count(requests_, state.buffer, &StateSpec::buffer) == 1,
          "the buffer \"{}\" is named as a state twice", state.buffer);
    if (state.name.empty()) state.name = to_identifier(state.buffer);
  }
}

void States::add_inputs(Builder& b, FunctionRef<Tensor(const std::string&)> saved, Program& program) {
  std::vector<std::string>& names = program.signature.inputs;
  for (const StateSpec& state : requests_) {
    const Tensor tensor = saved(state.buffer);
    check(is_float(tensor.dtype()), "the buffer \"{}\" is {}, and only floats can be a state", state.buffer,
          tensor.dtype());
    const Ints shape = state.shape.value_or(tensor.shape());
    check(shape == tensor.shape(), "the state \"{}\" is given the shape [{}], but its buffer has [{}]", state.name,
          join(shape), join(tensor.shape()));
    if (!is_all_zeros(tensor)) {
      program.warnings.push_back(
          fmt::format("The buffer \"{}\" is not all zeros, but states start at zero: write its values to the state "
                      "before the first prediction.",
                      printable(state.buffer)));
    }
    initial_[state.buffer] = b.input({tensor.dtype(), Shape::of(shape)});
    names.push_back(state.name);
  }
  const std::vector<std::string> taken = with_output_names(names);
  for (const StateSpec& state : requests_) {
    for (const std::string& name : {state.name, output_name(state)}) {
      check(std::ranges::count(taken, name) == 1, "the state \"{}\" needs the name \"{}\", which is taken",
            state.buffer, name);
    }
  }
  program.signature.state_count = requests_.size();
}

Value States::initial(const std::string& buffer) const {
  const auto found = initial_.find(buffer);
  return found == initial_.end() ? Value() : found->second;
}

std::vector<std::string> States::with_output_names(std::vector<std::string> input_names) const {
  for (const StateSpec& state : requests_) input_names.push_back(output_name(state));
  return input_names;
}

void States::add_outputs(FunctionRef<Value(const std::string&)> updated, Values& outputs, Signature& signature) const {
  for (const StateSpec& state : requests_) {
    const Value before = initial(state.buffer);
    const Value after = updated(state.buffer);
    check(after.type() == before.type(), "the buffer \"{}\" changes from {} to {}, and a state cannot", state.buffer,
          before.type(), after.type());
    outputs.push_back(after);
    signature.outputs.push_back(output_name(state));
  }
}

Value TrainedWeights::variable(const Stored& stored) {
  const TrainingRequest* request = training.request();
  if (request == nullptr || stored.tensor.size() == 0) return {};
  // Evaluation is told which buffers the steps have changed.
  const bool is_variable = request->evaluates ? std::ranges::count(request->trained, stored.name) > 0
                                              : stored.is_parameter || changed_.contains(stored.name);
  const std::pair address(stored.storage, stored.layout.offset);
  if (!is_variable && !by_address_.contains(address)) return {};
  const Stored& first = by_address_.try_emplace(address, stored).first->second;
  check(Type::of(first.tensor) == Type::of(stored.tensor) && first.layout.strides == stored.layout.strides,
        "the weights \"{}\" and \"{}\" are different views of one tensor, which cannot be trained", first.name,
        stored.name);
  first_names_[stored.name] = first.name;
  return training.weight(first.name, first.tensor, first.requires_gradient);
}

void TrainedWeights::update(const std::string& name, Value value) {
  if (const auto first = first_names_.find(name); first != first_names_.end()) training.update(first->second, value);
}

bool is_state(const std::vector<StateSpec>& requests, std::string_view buffer) {
  return std::ranges::count(requests, buffer, &StateSpec::buffer) > 0;
}

void expect_no_state(const Graph& probe, std::span<const Value> probed, const std::set<std::string>& names) {
  const std::vector<int> uses = count_uses(probe);
  check(std::ranges::none_of(probed, [&](Value x) { return uses[x.id()] > 0; }), "{}", state_refusal(names));
}

std::string state_refusal(const std::set<std::string>& names) {
  return fmt::format(
      "the model keeps state between calls, in {}; make each such buffer a state with states= or --state, or pass it "
      "in and return it",
      join(names));
}

std::string dropped_updates_warning(const std::set<std::string>& names) {
  return fmt::format(
      "The model updates {} of its buffers, such as \"{}\", and these updates are dropped. If it is in training mode "
      "by "
      "accident, its batch norms use each batch's own statistics: call model.eval() before exporting.",
      names.size(), printable(*names.begin()));
}

std::string changed_input_warning(std::string_view input) {
  return fmt::format(
      "The model changes {} in place. The outputs take that into account, but the caller's array is left alone.",
      printable(input));
}

}  // namespace transom::torch
