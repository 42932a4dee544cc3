#include <algorithm>
#include <map>
#include <set>

#include "export/stored_weights.h"
#include "tensor/deferred.h"
#include "transforms/rewrite.h"

namespace transom {
namespace {

struct StoredWeight {
  const Node* node;
  Derivation derivation;

  const Tensor& tensor() const { return *constant_of(node->result()); }
  bool has_steps_of(const StoredWeight& other) const {
    return derivation.stored_dtype == other.derivation.stored_dtype && derivation.steps == other.derivation.steps;
  }

  bool equals(const StoredWeight& other) const {
    return has_steps_of(other) && node->types == other.node->types &&
           derivation.transposed_rows == other.derivation.transposed_rows;
  }

  bool is_transposition_of(const StoredWeight& other) const {
    const auto is_uniform = [](const auto& step) {
      return std::holds_alternative<DType>(step) || std::get<Scaling>(step).gains.size() == 1;
    };
    const Ints& shape = other.tensor().shape();
    return has_steps_of(other) && std::ranges::all_of(derivation.steps, is_uniform) && shape.size() == 2 &&
           tensor().shape() == Ints{shape[1], shape[0]} && other.derivation.transposed_rows == 0 &&
           derivation.transposed_rows == shape[0];
  }
};

struct Replacement {
  Tensor weight;
  bool is_transposed;
};

/// By the constants that are to go.
std::map<const Node*, Replacement> find_replacements(const Graph& graph) {
  std::map<const void*, std::vector<StoredWeight>> by_origin;
  for (const Node* node : graph.body().nodes) {
    const Tensor* tensor = constant_of(node->result());
    const bool is_weight = tensor != nullptr && tensor->byte_size() >= kSmallestDeferredBytes &&
                           (tensor->dtype() == DType::f32 || tensor->dtype() == DType::f16);
    if (!is_weight) continue;
    StoredWeight weight{node, derivation_of(*tensor)};
    by_origin[weight.derivation.origin].push_back(std::move(weight));
  }
  // A recurrent layer takes its weights only as constants.
  std::set<const Node*> needed_as_they_are;
  for_each_node(graph.body(), [&](const Node& node) {
    if (node.op.as<Recurrent>() == nullptr) return;
    for (const Value input : node.inputs) needed_as_they_are.insert(&input.node());
  });

  std::map<const Node*, Replacement> replacements;
  for (const auto& [origin, weights] : by_origin) {
    for (const StoredWeight& weight : weights) {
      const auto upright =
          std::ranges::find_if(weights, [&](const StoredWeight& other) { return weight.is_transposition_of(other); });
      const auto first = std::ranges::find_if(weights, [&](const StoredWeight& other) { return weight.equals(other); });
      if (upright != weights.end() && !needed_as_they_are.contains(weight.node)) {
        replacements.emplace(weight.node, Replacement{upright->tensor(), true});
      } else if (first->node != weight.node) {
        replacements.emplace(weight.node, Replacement{first->tensor(), false});
      }
    }
  }
  return replacements;
}

}  // namespace

std::optional<Graph> share_weights(const Graph& graph) {
  const std::map<const Node*, Replacement> replacements = find_replacements(graph);
  if (replacements.empty()) return std::nullopt;
  return rebuild(graph, {}, [&](Builder& b, const Node& old, const Values& in) -> std::optional<Values> {
    if (const auto found = replacements.find(&old); found != replacements.end()) {
      const Value weight = b.constant(found->second.weight);
      return Values{found->second.is_transposed ? b.transpose(weight, {1, 0}) : weight};
    }
    // A linear layer needs a constant too, but the same product is at hand without the transposition.
    if (old.op.as<Linear>() == nullptr || constant_of(old.inputs[1]) == nullptr || constant_of(in[1]) != nullptr)
      return std::nullopt;
    const Value product = b.matmul(in[0], in[1].node().inputs[0]);
    return Values{in.size() == 3 ? b.add(product, in[2]) : product};
  });
}

}  // namespace transom
