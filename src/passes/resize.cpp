#include "passes/resize.h"

#include <algorithm>

#include "shape/bindings.h"

namespace transom {
namespace {

class Resizer {
 public:
  Resizer(Builder& b, FunctionRef<Dim(const Dim&)> translate) : b_(b), translate_(translate) {}

  Values copy(const Region& region, const Values& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) copies_[region.parameters[i].id()] = arguments[i];
    for (const Condition& guard : region.guards)
      b_.require({translate_(guard.difference()), guard.relation()}, fmt::format("{} holds", guard));
    for (const Node* node : region.nodes) with_context([&] { return node->describe(); }, [&] { copy(*node); });
    return copies_of(region.results);
  }

 private:
  void copy(const Node& node) {
    std::vector<const Region*> regions;
    for (const Region* region : node.regions) {
      Types types;
      for (const Value parameter : region->parameters) types.push_back({parameter.dtype(), resized(parameter.shape())});
      regions.push_back(b_.region(types, [&](const Values& arguments) { return copy(*region, arguments); }));
    }
    b_.set_location(node.location);
    const Values results = b_.build_node(resized(node.op), copies_of(node.inputs), regions);
    for (int i = 0; i < std::ssize(results); ++i) {
      copies_[node.result(i).id()] = results[i];
      b_.offer_label(results[i], node.result(i).label());
    }
  }

  Op resized(const Op& op) const {
    const Op result(op.definition());
    const std::vector<Field> from = op.fields();
    const std::vector<Field> to = result.fields();
    for (size_t i = 0; i < to.size(); ++i)
      std::visit([&]<class F>(const F& field) { assign(field, std::get<F>(from[i])); }, to[i]);
    return result;
  }

  Shape resized(Shape shape) const {
    for (Dim& size : shape) size = translate_(size);
    return shape;
  }

  void assign(Dim* to, Dim* from) const { *to = translate_(*from); }
  void assign(Shape* to, Shape* from) const { *to = resized(*from); }
  static void assign(EnumField to, EnumField from) { *to.value = *from.value; }
  template <class T>
  static void assign(T* to, T* from) {
    *to = *from;
  }

  Values copies_of(Values values) const {
    for (Value& value : values) {
      if (const auto found = copies_.find(value.id()); found != copies_.end()) value = found->second;
    }
    return values;
  }

  Builder& b_;
  FunctionRef<Dim(const Dim&)> translate_;
  std::unordered_map<size_t, Value> copies_;
};

/// The symbols to which the node gives their values. A branch also lists the sizes that it takes from its regions.
Shape symbols_defined_by(const Node& node) {
  Shape symbols = node.op.definition().defines_sizes ? node.op.sizes() : Shape();
  for (const Region* region : node.regions) {
    for (const Value result : region->results) {
      for (const Dim& size : result.shape()) std::erase(symbols, size);
    }
  }
  std::erase_if(symbols, [](const Dim& size) { return size.as_symbol() == nullptr; });
  return symbols;
}

}  // namespace

Values inline_resized(Builder& b, const Region& region, const Values& arguments,
                      FunctionRef<Dim(const Dim&)> translate) {
  return Resizer(b, translate).copy(region, arguments);
}

Values inline_with_new_symbols(Builder& b, const Region& region, const Values& arguments) {
  std::unordered_map<Dim, Dim, MemberHash> renamed;
  for_each_node(region, [&](const Node& node) {
    for (const Dim& symbol : symbols_defined_by(node)) renamed.emplace(symbol, b.new_symbol(symbol.range()));
  });
  const auto rename = [&](const Dim& symbol) { return renamed.contains(symbol) ? renamed.at(symbol) : symbol; };
  return inline_resized(b, region, arguments, [&](const Dim& size) { return substitute(size, rename); });
}

}  // namespace transom
