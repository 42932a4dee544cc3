#include "ir/node_memo.h"

#include <algorithm>
#include <utility>

#include "support/hash.h"

namespace transom {

size_t NodeMemo::hash_of(const Node& node) {
  size_t hash = node.op.hash();
  for (const Value input : node.inputs) hash = hash_combine(hash, input.id());
  return hash_combine(0, hash);  // Once more, to mix the low bits, which choose the slot.
}

std::optional<Values> NodeMemo::find(const Node& node, size_t hash) const {
  const Value* values = values_.data();
  for (size_t at = slot_at(hash); slots_[at].number != 0; at = slot_at(at + 1)) {
    if (slots_[at].hash != static_cast<uint32_t>(hash)) continue;
    const auto& [op, first_operand, first_result, end] = entries_[slots_[at].number - 1];
    if (std::ranges::equal(node.inputs, std::span(values + first_operand, values + first_result)) && op == node.op)
      return Values(values + first_result, values + end);
  }
  return std::nullopt;
}

void NodeMemo::add(const Node& node, size_t hash, const Values& results) {
  const size_t first_operand = values_.size();
  values_.insert(values_.end(), node.inputs.begin(), node.inputs.end());
  values_.insert(values_.end(), results.begin(), results.end());
  entries_.push_back({node.op, first_operand, first_operand + node.inputs.size(), values_.size()});
  if (2 * entries_.size() > slots_.size()) {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.number != 0) place(slot);
    }
  }
  place({static_cast<uint32_t>(hash), static_cast<uint32_t>(entries_.size())});
}

void NodeMemo::place(Slot slot) {
  size_t at = slot_at(slot.hash);
  while (slots_[at].number != 0) at = slot_at(at + 1);
  slots_[at] = slot;
}

}  // namespace transom
