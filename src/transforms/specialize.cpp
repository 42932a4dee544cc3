#include "transforms/specialize.h"

#include "transforms/resize.h"
#include "transforms/simplify.h"

namespace transom {
namespace {

class Specializer {
 public:
  explicit Specializer(Builder& b) : b_(b), copier_(b, [this](const Dim& size) { return translate(size); }) {}

  void replace(const Dim& symbol, const Dim& size) { replacements_[symbol] = size; }

  Dim translate(const Dim& size) const {
    return substitute(size, [&](const Dim& symbol) {
      const auto found = replacements_.find(symbol);
      return found == replacements_.end() ? symbol : found->second;
    });
  }

  Values copy(const Region& region, const Values& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) copier_.set_copy(region.parameters[i], arguments[i]);
    for (const Node* node : region.nodes) with_context([&] { return node->describe(); }, [&] { copy(*node); });
    for (const Condition& guard : region.guards)
      b_.require({translate(guard.difference()), guard.relation()}, fmt::format("{} holds", guard));
    return copier_.copies_of(region.results);
  }

 private:
  void copy(const Node& node) {
    const Values inputs = copier_.copies_of(node.inputs);
    const std::optional<Shape> known = inputs.empty() ? std::nullopt : sizes_of(inputs[0]);
    if (const auto* item = node.op.as<Item>(); item != nullptr && known) {
      replace(item->size, known->at(0));
      return copier_.set_copy(node.result(), inputs[0]);
    }
    if (node.op.as<If>() != nullptr && constant_of(inputs[0]) != nullptr)
      return take_side(node, *node.regions[scalar_of(inputs[0]) != 0 ? 0 : 1]);
    const auto rename = [&](const Node& definer) {
      for (const Dim& symbol : symbols_defined_by(definer)) replace(symbol, b_.new_symbol(symbol.range()));
    };
    for (const Region* region : node.regions) for_each_node(*region, rename);
    rename(node);
    copier_.copy(node);
  }

  void take_side(const Node& branch, const Region& side) {
    const Values results = copy(side, {});
    const Shape symbols = symbols_defined_by(branch);
    for (int i = 0; i < std::ssize(results); ++i) {
      copier_.set_copy(branch.result(i), results[i]);
      for (int axis = 0; axis < results[i].rank(); ++axis) {
        const Dim& size = branch.types[i].shape[axis];
        if (std::ranges::count(symbols, size) > 0) replace(size, results[i].dim(axis));
      }
    }
  }

  Builder& b_;
  std::unordered_map<Dim, Dim, MemberHash> replacements_;
  Resizer copier_;
};

}  // namespace

Graph specialize(const Graph& graph, const Bindings& sizes) {
  Builder b;
  b.intercept(simplify_node);
  Specializer specializer(b);
  for (const Dim& symbol : input_symbols(graph)) {
    if (const std::optional<int64_t> value = sizes.find(symbol)) specializer.replace(symbol, *value);
  }
  Values inputs;
  for (const Value input : graph.inputs())
    inputs.push_back(
        b.input({input.dtype(), resized(input.shape(), [&](const Dim& size) { return specializer.translate(size); })}));
  Values outputs = specializer.copy(graph.body(), inputs);
  return std::move(b).finish(std::move(outputs));
}

Values inline_specialized(Builder& b, const Region& region, const Values& arguments) {
  return Specializer(b).copy(region, arguments);
}

}  // namespace transom
