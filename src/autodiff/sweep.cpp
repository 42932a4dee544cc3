#include "autodiff/sweep.h"

#include <algorithm>

#include "autodiff/rules.h"
#include "ir/ops/training.h"

namespace transom::backward {
namespace {

Rule find_rule(const Op& op) {
  static const auto table = [] {
    std::unordered_map<const OpDefinition*, Rule> all;
    for (const Rules& rules : {elementwise_rules(), array_rules(), layer_rules()})
      all.insert(rules.begin(), rules.end());
    return all;
  }();
  const auto* upsample = op.as<Upsample>();
  const auto found = table.find(&op.definition());
  return found == table.end() || (upsample != nullptr && upsample->linear) ? nullptr : found->second;
}

/// What a gradient can pass to from a node, in one step.
Values differentiable_reads(const Node& node) {
  Values reads(node.inputs.begin() + (node.op.as<Detach>() != nullptr ? 1 : 0), node.inputs.end());
  for (const Region* region : node.regions) reads.insert(reads.end(), region->results.begin(), region->results.end());
  std::erase_if(reads, [](Value value) { return !is_inexact(value.dtype()); });
  return reads;
}

/// Sums over the axes along which a tensor of this shape was broadcast.
Value sum_to(Builder& b, Value x, const Shape& shape) {
  const Shape padded = shape.padded_to(x.rank());
  Ints axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return padded[axis] != 1; });
  return b.reshape(b.reduce(ReduceFn::sum, x, axes), shape);
}

}  // namespace

bool has_rule(const Op& op) { return find_rule(op) != nullptr || op.as<If>() || op == While{} || op.as<Recurrent>(); }

void Cotangents::add(Builder& b, Value value, Value cotangent) {
  if (!cotangent) return;
  cotangent = b.reshape(cotangent, value.shape());
  const auto [entry, is_new] = entries_.try_emplace(value.id(), Entry{value, cotangent});
  if (!is_new) entry->second.cotangent = b.add(entry->second.cotangent, cotangent);
}

void Cotangents::add(Builder& b, const Cotangents& others) {
  for (const auto& [id, entry] : others.entries_) add(b, entry.value, entry.cotangent);
}

Value Cotangents::take(Value value) {
  const auto entry = entries_.extract(value.id());
  return entry ? entry.mapped().cotangent : Value();
}

Value Cotangents::take_or_zeros(Builder& b, Value value) {
  const Value cotangent = take(value);
  return cotangent ? cotangent : zeros_like(b, value);
}

bool Sweep::is_active(Value value) {
  return is_inexact(value.dtype()) && (sources_.contains(value.id()) || has_active_operand(value.node()));
}

bool Sweep::has_active_operand(const Node& node) {
  // A graph can be deeper than the stack.
  std::vector<const Node*> waiting{&node};
  while (!active_.contains(&node)) {
    const Node* last = waiting.back();
    const size_t count = waiting.size();
    const Values reads = active_.contains(last) ? Values() : differentiable_reads(*last);
    for (const Value read : reads) {
      if (!active_.contains(&read.node())) waiting.push_back(&read.node());
    }
    if (waiting.size() > count) continue;
    const auto is_known_active = [&](Value read) { return sources_.contains(read.id()) || active_.at(&read.node()); };
    active_.emplace(last, std::ranges::any_of(reads, is_known_active));
    waiting.pop_back();
  }
  return active_.at(&node);
}

Cotangents Sweep::run(Cotangents pending, size_t first, Cotangents* passed) {
  // A region that is built again may share a node that was passed already. Cotangents add, so it is just passed again.
  while (!pending.entries().empty() && pending.entries().rbegin()->first >= first) {
    const Node& node = pending.entries().rbegin()->second.value.node();
    Values cotangents;
    for (const Value result : node.results()) {
      cotangents.push_back(pending.take(result));
      if (passed != nullptr && sources_.contains(result.id())) passed->add(b, result, cotangents.back());
    }
    if (!has_active_operand(node)) continue;
    b.set_location(node.location);
    pending.add(b, with_context([&] { return node.describe(); }, [&] { return through(node, cotangents); }));
  }
  return pending;
}

Cotangents Sweep::through(const Node& node, const Values& cotangents) {
  if (node.op.as<If>() != nullptr) return through_if(*this, node, cotangents);
  if (node.op == While{}) return through_while(*this, node, cotangents);
  if (node.op.as<Recurrent>() != nullptr) return through_recurrent(*this, node, cotangents);
  const Rule rule = find_rule(node.op);
  if (rule == nullptr) fail("{} has no gradient; detach its result, or freeze the weights before it", node.op.name());
  Cotangents found;
  for (size_t i = node.op.as<Detach>() != nullptr ? 1 : 0; i < node.inputs.size(); ++i) {
    const Value operand = node.inputs[i];
    if (const Value cotangent = is_active(operand) ? rule({b, node, cotangents, i}) : Value())
      found.add(b, operand, sum_to(b, cotangent, operand.shape()));
  }
  return found;
}

}  // namespace transom::backward
