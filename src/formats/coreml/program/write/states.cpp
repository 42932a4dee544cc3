// A device keeps a state in place only in one pattern: each value that the state takes is written at once, and whoever
// needs it afterwards reads the state again. It has crashed on a state that is written from a constant.

#include "formats/coreml/program/write/states.h"

#include <algorithm>
#include <set>

#include "tensor/cast.h"

namespace transom::coreml {
namespace {

using Name = std::string;
using Operations = std::vector<Operation>;

void for_each_use(Block& block, FunctionRef<void(Name&)> visit) {
  for (Operation& op : block.operations) {
    for (auto& parameter : op.inputs) std::ranges::for_each(parameter.second, visit);
    for (Block& inner : op.blocks) for_each_use(inner, visit);
  }
  std::ranges::for_each(block.outputs, visit);
}

/// Drops those of the candidates that nothing uses.
void drop_unused(Block& main, const std::set<Name>& candidates) {
  std::set<Name> used;
  for_each_use(main, [&](const Name& name) { used.insert(name); });
  std::erase_if(main.operations, [&](const Operation& op) {
    return op.outputs.size() == 1 && candidates.contains(op.outputs[0].name) && !used.contains(op.outputs[0].name);
  });
}

class StateBinder {
 public:
  StateBinder(Block& main, ValueNames& names) : main_(main), names_(names) {}

  void bind(size_t count) {
    const std::vector<Name> results(main_.outputs.end() - static_cast<ptrdiff_t>(count), main_.outputs.end());
    main_.outputs.resize(main_.outputs.size() - count);
    const std::span states = std::span(main_.inputs).last(count);
    std::map<Name, Name> first_reads;
    for (const Variable& state : states) first_reads[state.name] = names_.temporary("state");
    for_each_use(main_, [&](Name& name) {
      if (const auto read = first_reads.find(name); read != first_reads.end()) name = read->second;
    });
    for (const Operation& op : main_.operations) {
      for (const Variable& output : op.outputs) producers_[output.name] = &op;
    }

    Operations ordered;
    for (const Variable& state : states) ordered.push_back(read(state, first_reads[state.name]));
    for (size_t i = 0; i < count; ++i) plan_writes(states[i], first_reads[states[i].name], results[i]);
    for (Operation& op : main_.operations) append_with_writes(ordered, std::move(op));
    std::ranges::move(last_writes_, std::back_inserter(ordered));
    main_.operations = std::move(ordered);
    drop_unused(main_, droppable_);
    for (Variable& state : states) state.type.kind = MilKind::state;
  }

 private:
  const Operation* producer(const Name& name, std::string_view type) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && found->second->type == type ? found->second : nullptr;
  }

  Operation read(const Variable& state, const Name& result) {
    droppable_.insert(result);
    return {"read_state", {{"input", {state.name}}}, {{result, state.type}}};
  }

  static Operation write(const Variable& state, const Name& value) {
    return {"write_state", {{"input", {state.name}}, {"data", {value}}}};
  }

  void plan_writes(const Variable& state, const Name& first_read, Name value) {
    for (; const Operation* copy = producer(value, "identity"); value = copy->inputs.at("x")[0])
      droppable_.insert(value);
    if (value == first_read) return;
    if (!producers_.contains(value) || producer(value, "const") != nullptr || producer(value, "fill") != nullptr)
      return overwrite_at_end(state, first_read, value);

    std::vector<Name> steps{value};
    while (const Operation* update = producer(steps.back(), "slice_update")) steps.push_back(update->inputs.at("x")[0]);
    steps.resize(steps.back() == first_read ? steps.size() - 1 : 1);
    for (const Name& step : steps) writes_.emplace(step, &state);
  }

  /// For a value that no op computes.
  void overwrite_at_end(const Variable& state, const Name& first_read, const Name& value) {
    const int64_t rank = state.type.rank();
    const auto constant = [&](DType dtype, Ints elements) {
      const Name name = names_.temporary("constant");
      last_writes_.push_back({.type = "const",
                              .outputs = {{name, {storage_of(dtype), {rank}}}},
                              .value = integer_tensor(dtype, {rank}, std::move(elements))});
      return std::vector{name};
    };
    const std::vector<Name> no_axis = constant(DType::boolean, Ints(rank, 0));
    Operation update{"slice_update",
                     {{"x", {first_read}},
                      {"update", {value}},
                      {"begin", constant(DType::i32, Ints(rank, 0))},
                      {"end", constant(DType::i32, state.type.shape)},
                      {"stride", constant(DType::i32, Ints(rank, 1))},
                      {"begin_mask", no_axis},
                      {"end_mask", no_axis},
                      {"squeeze_mask", no_axis}},
                     {{names_.temporary("slice_update"), state.type}}};
    last_writes_.push_back(update);
    last_writes_.push_back(write(state, update.outputs[0].name));
  }

  /// The name of a value that is written passes to the read that follows, so that its users need not change.
  void append_with_writes(Operations& ordered, Operation op) {
    Operations after;
    for (Variable& output : op.outputs) {
      const auto [first, end] = writes_.equal_range(output.name);
      if (first == end) continue;
      const Name used_name = std::exchange(output.name, names_.temporary(op.type));
      for (auto entry = first; entry != end; ++entry) after.push_back(write(*entry->second, output.name));
      after.push_back(read(*first->second, used_name));
    }
    ordered.push_back(std::move(op));
    std::ranges::move(after, std::back_inserter(ordered));
  }

  Block& main_;
  ValueNames& names_;
  std::map<Name, const Operation*> producers_;
  /// The states that take a value as soon as it is computed.
  std::multimap<Name, const Variable*> writes_;
  Operations last_writes_;
  std::set<Name> droppable_;
};

}  // namespace

void bind_states(Block& main, size_t count, ValueNames& names) {
  if (count > 0) StateBinder(main, names).bind(count);
}

}  // namespace transom::coreml
