#include "transforms/resize.h"

#include <algorithm>

#include "shape/bindings.h"

namespace transom {
namespace {

void assign(Dim* to, Dim* from, const Resizer::Translate& translate) { *to = translate(*from); }
void assign(Shape* to, Shape* from, const Resizer::Translate& translate) { *to = resized(*from, translate); }
void assign(EnumField to, EnumField from, const Resizer::Translate& /*translate*/) { *to.value = *from.value; }
template <class T>
void assign(T* to, T* from, const Resizer::Translate& /*translate*/) {
  *to = *from;
}

}  // namespace

Shape resized(Shape shape, const Resizer::Translate& translate) {
  for (Dim& size : shape) size = translate(size);
  return shape;
}

Op resized(const Op& op, const Resizer::Translate& translate) {
  const Op result(op.definition());
  const std::vector<Field> from = op.fields();
  const std::vector<Field> to = result.fields();
  for (size_t i = 0; i < to.size(); ++i)
    std::visit([&]<class F>(const F& field) { assign(field, std::get<F>(from[i]), translate); }, to[i]);
  return result;
}

Values Resizer::copy(const Region& region, const Values& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) set_copy(region.parameters[i], arguments[i]);
  for (const Condition& guard : region.guards)
    b_.require({translate_(guard.difference()), guard.relation()}, fmt::format("{} holds", guard));
  for (const Node* node : region.nodes) with_context([&] { return node->describe(); }, [&] { copy(*node); });
  Values results = copies_of(region.results);
  if (end_region) end_region(region, results);
  return results;
}

Values Resizer::copy(const Node& node) {
  std::vector<const Region*> regions;
  for (const Region* region : node.regions) {
    Types types;
    for (const Value parameter : region->parameters)
      types.push_back({parameter.dtype(), resized(parameter.shape(), translate_)});
    regions.push_back(b_.region(types, [&](const Values& arguments) { return copy(*region, arguments); }));
  }
  b_.set_location(node.location);
  Values results = b_.build_node(resized(node.op, translate_), copies_of(node.inputs), regions);
  for (int i = 0; i < std::ssize(results); ++i) {
    set_copy(node.result(i), results[i]);
    b_.offer_label(results[i], node.result(i).label());
  }
  return results;
}

Value Resizer::find_copy(Value original) const {
  const auto found = copies_.find(original.id());
  return found == copies_.end() ? Value() : found->second;
}

Values Resizer::copies_of(Values values) const {
  for (Value& value : values) {
    if (const Value copy = find_copy(value)) value = copy;
  }
  return values;
}

Shape symbols_defined_by(const Node& node) {
  if (const auto* loop = node.op.as<While>()) return loop->varying;
  Shape symbols = node.op.definition().defines_sizes ? node.op.sizes() : Shape();
  for (const Region* region : node.regions) {
    for (const Value result : region->results) {
      for (const Dim& size : result.shape()) std::erase(symbols, size);
    }
  }
  std::erase_if(symbols, [](const Dim& size) { return size.as_symbol() == nullptr; });
  return symbols;
}

Values inline_resized(Builder& b, const Region& region, const Values& arguments,
                      FunctionRef<Dim(const Dim&)> translate) {
  return Resizer(b, translate).copy(region, arguments);
}

Values inline_with_new_symbols(Builder& b, const Region& region, const Values& arguments,
                               std::unordered_map<Dim, Dim, MemberHash> renamed) {
  for_each_node(region, [&](const Node& node) {
    for (const Dim& symbol : symbols_defined_by(node)) renamed.emplace(symbol, b.new_symbol(symbol.range()));
  });
  const auto rename = [&](const Dim& symbol) { return renamed.contains(symbol) ? renamed.at(symbol) : symbol; };
  return inline_resized(b, region, arguments, [&](const Dim& size) { return substitute(size, rename); });
}

}  // namespace transom
