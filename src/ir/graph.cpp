#include "ir/graph.h"

#include <algorithm>
#include <unordered_map>

#include "ir/ops/control.h"
#include "support/error.h"
#include "support/hash.h"

namespace transom {
namespace {

/// Finds what a node needs before it can run: its operands, what its regions compute, and the nodes that give
/// data-dependent sizes their values.
class Dependencies {
 public:
  explicit Dependencies(const Shape& input_symbols) {
    for (const Dim& symbol : input_symbols) definers_.emplace(symbol, nullptr);
  }

  /// To be called in order of creation: the first node that names a symbol defines it. Only a loop comes after the
  /// nodes that use its symbols.
  void note(const Node& node) {
    if (!node.op.definition().defines_sizes) return;
    has_definers_ = true;
    for (const Dim& size : node.op.sizes()) {
      if (node.op.as<While>() != nullptr) definers_.erase(size);
      if (size.as_symbol() != nullptr) definers_.emplace(size, &node);
    }
  }

  std::vector<const Node*> of(const Node& node) const {
    std::vector<const Node*> needed;
    for (const Value input : node.inputs) needed.push_back(&input.node());
    for (const Dim& size : has_definers_ ? node.op.sizes() : Shape()) add_definers(size, needed);
    for (const Region* region : node.regions) {
      const std::vector<const Node*> inner = of(*region);
      needed.insert(needed.end(), inner.begin(), inner.end());
    }
    return needed;
  }

  /// A guard on data needs that data, whether or not a result does.
  std::vector<const Node*> of(const Region& region) const {
    std::vector<const Node*> needed;
    needed.reserve(region.results.size());
    for (const Value result : region.results) needed.push_back(&result.node());
    for (const Condition& guard : region.guards) add_definers(guard.difference(), needed);
    return needed;
  }

 private:
  void add_definers(const Dim& size, std::vector<const Node*>& needed) const {
    for (const Dim& symbol : size.symbols()) {
      const auto found = definers_.find(symbol);
      if (found != definers_.end() && found->second != nullptr) needed.push_back(found->second);
    }
  }

  std::unordered_map<Dim, const Node*, MemberHash> definers_;
  bool has_definers_ = false;
};

}  // namespace

Types Parameter::types(TypeRule& /*rule*/) const { fail("a parameter is not computed"); }

Values Node::results() const {
  Values values;
  for (int i = 0; i < std::ssize(types); ++i) values.push_back(result(i));
  return values;
}

std::string Node::describe() const { return location ? location->str() : op.name(); }

Graph::Graph() { add_region(); }

Region& Graph::add_region() { return *regions_.emplace_back(std::make_unique<Region>()); }

Node& Graph::adopt(Node node, Region* region) {
  node.first_value_id = value_count_;
  node.labels.resize(node.types.size());
  value_count_ += std::max<size_t>(node.types.size(), 1);
  entries_.resize(value_count_);
  Entry& entry = entries_[node.first_value_id];
  entry = {std::make_unique<Node>(std::move(node)), region};
  return *entry.node;
}

Value Graph::add_parameter(Region& region, Type type) {
  return region.parameters.emplace_back(adopt({.op = Parameter(), .types = {std::move(type)}}, nullptr).result());
}

const Node& Graph::add_node(Region& region, Node node) {
  return *region.nodes.emplace_back(&adopt(std::move(node), &region));
}

void Graph::offer_label(Value value, const std::string& label) {
  if (value.label().empty()) entries_[value.node().first_value_id].node->labels[value.index_] = label;
}

void Graph::finish() {
  Dependencies dependencies(input_symbols(*this));
  for (const Entry& entry : entries_) {
    if (entry.node) dependencies.note(*entry.node);
  }
  for (const auto& region : regions_) region->nodes.clear();

  struct Step {
    const Node* node;
    bool ready;
  };
  std::vector<Step> stack;
  std::vector<bool> reached(value_count_);
  const std::vector<const Node*> roots = dependencies.of(body());
  for (auto root = roots.rbegin(); root != roots.rend(); ++root) stack.push_back({*root, false});
  while (!stack.empty()) {
    const auto [node, ready] = stack.back();
    stack.pop_back();
    Region* region = entries_[node->first_value_id].region;
    if (ready) {
      region->nodes.push_back(node);
    } else if (region != nullptr && !reached[node->first_value_id]) {
      reached[node->first_value_id] = true;
      stack.push_back({node, true});
      const std::vector<const Node*> needed = dependencies.of(*node);
      for (auto next = needed.rbegin(); next != needed.rend(); ++next) stack.push_back({*next, false});
    }
  }
  for (size_t id = 0; id < value_count_; ++id) {
    if (entries_[id].region != nullptr && !reached[id]) entries_[id] = {};
  }
}

void for_each_node(const Region& region, FunctionRef<void(const Node&)> visit) {
  for (const Node* node : region.nodes) {
    for (const Region* inner : node->regions) for_each_node(*inner, visit);
    visit(*node);
  }
}

Types types_of(const Values& values) {
  Types types;
  for (const Value value : values) types.push_back(value.type());
  return types;
}

std::vector<const Node*> all_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for_each_node(graph.body(), [&](const Node& node) { nodes.push_back(&node); });
  return nodes;
}

bool any_node(const Graph& graph, FunctionRef<bool(const Node&)> holds) {
  return std::ranges::any_of(all_nodes(graph), [&](const Node* node) { return holds(*node); });
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  const auto count = [&](const Values& values) {
    for (const Value value : values) ++uses[value.id()];
  };
  for_each_node(graph.body(), [&](const Node& node) {
    count(node.inputs);
    for (const Region* region : node.regions) count(region->results);
  });
  count(graph.outputs());
  return uses;
}

Shape input_symbols(const Graph& graph) {
  Shape symbols;
  for (const Value input : graph.inputs()) {
    for (const Dim& size : input.shape()) {
      for (const Dim& symbol : size.symbols()) {
        if (std::ranges::find(symbols, symbol) == symbols.end()) symbols.push_back(symbol);
      }
    }
  }
  return symbols;
}

}  // namespace transom
