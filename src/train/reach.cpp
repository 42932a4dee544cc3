// PyTorch gives no gradient to a weight of a branch that was not taken, and its optimizers then leave the weight and
// its state alone. Here such a weight has a gradient of zeros, which a weight in use may have too. So whether it was
// read is computed apart, by branches on the same conditions that give nothing but flags.

#include "train/reach.h"

#include <algorithm>
#include <map>
#include <set>

#include "transforms/resize.h"
#include "transforms/rewrite.h"

namespace transom::train {
namespace {

/// By the weight's position: whether it is read.
using Flags = std::map<size_t, Value>;

class Reach {
 public:
  Reach(Builder& b, const Values& weights) : b_(b) {
    for (size_t i = 0; i < weights.size(); ++i) positions_.emplace(weights[i].id(), i);
  }

  /// The weights that these nodes read whenever they run, and those that they only read in their regions.
  Flags flags_of(const std::vector<const Node*>& nodes, const Values& results, const Region* to_copy) {
    std::set<size_t> always;
    Region nested = to_copy != nullptr ? *to_copy : Region();
    nested.results.clear();
    add_weights(results, always);
    for (const Node* node : nodes) {
      if (!weight_behind(node->result())) add_weights(node->inputs, always);
      if (!node->regions.empty()) nested.results.push_back(node->result());
    }
    Flags flags;
    for (const size_t weight : always) flags[weight] = b_.scalar(DType::boolean, 1);
    // The conditions inside a region are out of sight, so they are computed again.
    const Values holders =
        to_copy != nullptr && !nested.results.empty() ? inline_with_new_symbols(b_, nested, {}) : nested.results;
    for (size_t i = 0; i < holders.size(); ++i) {
      for (const auto& [weight, flag] : flags_in_regions(nested.results[i].node(), holders[i].node())) {
        if (!always.contains(weight))
          flags[weight] = flags.contains(weight) ? b_.logical_or(flags[weight], flag) : flag;
      }
    }
    return flags;
  }

 private:
  /// A weight's casts and transposes are hoisted out of regions, and are no use of it.
  std::optional<size_t> weight_behind(Value x) const {
    while (x.node().inputs.size() == 1 && (only_moves_data(x.node().op) || x.produced_by<Cast>() != nullptr))
      x = x.node().inputs[0];
    const auto found = positions_.find(x.id());
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

  void add_weights(const Values& values, std::set<size_t>& weights) const {
    for (const Value value : values) {
      if (const std::optional<size_t> weight = weight_behind(value)) weights.insert(*weight);
    }
  }

  /// `copy` is `holder` where its operands are in sight.
  Flags flags_in_regions(const Node& holder, const Node& copy) {
    std::set<size_t> weights;
    for (const Region* region : holder.regions) {
      add_weights(region->results, weights);
      for_each_node(*region, [&](const Node& node) { add_weights(node.inputs, weights); });
    }
    if (weights.empty()) return {};
    const auto flags_on_side = [&](const Region& side) {
      Flags read = flags_of(side.nodes, side.results, &side);
      Values all;
      for (const size_t weight : weights)
        all.push_back(read.contains(weight) ? read[weight] : b_.scalar(DType::boolean, 0));
      return all;
    };
    Values flags(weights.size(), b_.scalar(DType::boolean, 1));
    if (copy.op.as<If>() != nullptr) {
      flags = b_.if_else(
          copy.inputs[0], [&] { return flags_on_side(*copy.regions[0]); },
          [&] { return flags_on_side(*copy.regions[1]); });
    } else if (copy.op == While{}) {
      flags.assign(weights.size(), b_.reshape(inline_with_new_symbols(b_, *copy.regions[0], copy.inputs)[0], {}));
    }
    Flags by_weight;
    for (const size_t weight : weights) by_weight.emplace(weight, flags[by_weight.size()]);
    return by_weight;
  }

  Builder& b_;
  std::map<size_t, size_t> positions_;
};

/// The nodes outside all regions that `value` is computed from.
std::vector<const Node*> outer_nodes_before(Value value) {
  std::vector<const Node*> nodes{&value.node()};
  std::set<const Node*> seen{&value.node()};
  const auto visit = [&](const Values& values) {
    for (const Value read : values) {
      if (seen.insert(&read.node()).second) nodes.push_back(&read.node());
    }
  };
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = *nodes[next];
    visit(node.inputs);
    for (const Region* region : node.regions) {
      // With its own nodes marked as seen, what remains is what it reads from outside.
      for_each_node(*region, [&](const Node& inner) { seen.insert(&inner); });
      for_each_node(*region, [&](const Node& inner) { visit(inner.inputs); });
      visit(region->results);
    }
  }
  std::erase_if(nodes, [](const Node* node) { return node->inputs.empty(); });
  return nodes;
}

}  // namespace

Values find_conditional_reads(Builder& b, Value loss, const Values& weights) {
  Values reads(weights.size());
  for (const auto& [weight, flag] : Reach(b, weights).flags_of(outer_nodes_before(loss), {loss}, nullptr)) {
    if (scalar_of(flag) != 1) reads[weight] = flag;
  }
  return reads;
}

}  // namespace transom::train
