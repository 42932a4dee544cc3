#include "train/stage.h"

#include "tensor/cast.h"
#include "transforms/simplify.h"

namespace transom::train {
namespace {

/// Messages call a model's input by its own name.
std::vector<std::string> shown_names(std::vector<std::string> slots) {
  for (std::string& slot : slots) {
    if (slot.starts_with(kInput)) slot.erase(0, kInput.size());
  }
  return slots;
}

Tensor zeros(const Type& type) { return zero_tensor(type.dtype, type.shape.values()); }

}  // namespace

Slots slots_under(const Slots& slots, std::string_view prefix) {
  Slots found;
  for (const auto& slot : slots) {
    if (slot.first.starts_with(prefix)) found.insert(found.end(), slot);
  }
  return found;
}

void erase_under(Slots& slots, std::string_view prefix) {
  std::erase_if(slots, [&](const auto& slot) { return slot.first.starts_with(prefix); });
}

SlotGraph::SlotGraph(const Graph& graph, std::vector<std::string> inputs, std::vector<std::string> outputs)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      executor_(graph, shown_names(inputs_), Use::repeatedly) {
  for (size_t i = 0; i < inputs_.size(); ++i) input_types_.emplace(inputs_[i], graph.inputs()[i].type());
}

Slots SlotGraph::run(const Slots& given, const Slots& kept) const {
  Tensors arguments;
  for (const std::string& slot : inputs_) {
    const Slots& holder = given.contains(slot) ? given : kept;
    const auto found = holder.find(slot);
    check(found != holder.end() || slot.starts_with(kOptimizerState), "there is no {}", slot);
    arguments.push_back(found != holder.end() ? found->second : zeros(input_types_.at(slot)));
  }
  Slots results;
  for (Tensor& result : executor_.run(arguments)) results.emplace(outputs_[results.size()], std::move(result));
  return results;
}

StageBuilder::StageBuilder() { b.intercept(simplify_node); }

Value StageBuilder::read(const std::string& slot, const Type& type) {
  Value& value = read_[slot];
  if (!value) {
    inputs_.push_back(slot);
    value = b.input(type);
  }
  return value;
}

void StageBuilder::write(const std::string& slot, Value value) {
  if (written_.insert_or_assign(slot, value).second) outputs_.push_back(slot);
}

SlotGraph StageBuilder::finish() && {
  Values results;
  for (const std::string& slot : outputs_) results.push_back(written_.at(slot));
  return {std::move(b).finish(std::move(results)), std::move(inputs_), std::move(outputs_)};
}

}  // namespace transom::train
