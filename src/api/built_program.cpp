#include "api/built_program.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/print.h"
#include "passes/size_record.h"

namespace transom {
namespace {

DeclaredInputs declare(const std::vector<InputSpec>& inputs, const std::vector<SizeSpec>& sizes) {
  DeclaredInputs declared;
  std::map<std::string, Dim> symbols;
  for (const SizeSpec& size : sizes) {
    const Dim symbol = Dim::symbol(size.name, {size.lowest, size.highest.value_or(Range::kUnbounded)});
    if (!symbol.is_constant()) declared.default_sizes.bind(symbol, size.usual.value_or(size.lowest));
    symbols[size.name] = symbol;
  }
  for (const InputSpec& input : inputs) {
    declared.names.push_back(input.name);
    Shape& shape = declared.types.emplace_back(Type{input.dtype.value_or(DType::f32), {}}).shape;
    for (const AxisSpec& axis : input.shape.value_or(std::vector<AxisSpec>())) {
      const auto* name = std::get_if<std::string>(&axis);
      shape.push_back(name != nullptr ? symbols.at(*name) : Dim(std::get<int64_t>(axis)));
    }
  }
  return declared;
}

/// Builds a graph again at the sizes that were asked for. Passes never change sizes, so `inline_graph` cannot.
class Resizer {
 public:
  Resizer(Builder& b, const Graph& graph, const ResolvedInputs& inputs)
      : b_(b), inputs_(inputs), copies_(graph.value_count()) {}

  Values copy(const Region& region, const Values& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) copies_[region.parameters[i].id()] = arguments[i];
    for (const Condition& guard : region.guards)
      b_.require({inputs_.translate(guard.difference()), guard.relation()}, fmt::format("{} holds", guard));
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
    for (Dim& size : shape) size = inputs_.translate(size);
    return shape;
  }

  void assign(Dim* to, Dim* from) const { *to = inputs_.translate(*from); }
  void assign(Shape* to, Shape* from) const { *to = resized(*from); }
  static void assign(EnumField to, EnumField from) { *to.value = *from.value; }
  template <class T>
  static void assign(T* to, T* from) {
    *to = *from;
  }

  Values copies_of(Values values) const {
    for (Value& value : values) value = copies_[value.id()];
    return values;
  }

  Builder& b_;
  const ResolvedInputs& inputs_;
  Values copies_;
};

}  // namespace

BuiltProgram::BuiltProgram(const std::vector<InputSpec>& inputs, const std::vector<SizeSpec>& sizes, Body body)
    : inputs_(declare(inputs, sizes)) {
  Builder b;
  Values parameters;
  for (const Type& type : inputs_.types) parameters.push_back(b.input(type));
  Values outputs;
  std::set<std::string> taken(inputs_.names.begin(), inputs_.names.end());
  for (auto [name, value] : body(b, parameters)) {
    while (!taken.insert(name).second) name += "_out";
    output_names_.push_back(name);
    outputs.push_back(value);
  }
  check(!outputs.empty(), "the program returns nothing");
  graph_ = std::make_shared<const Graph>(std::move(b).finish(outputs));
}

Program BuiltProgram::read(const InputRequests& requests) const {
  check(requests.states.empty(), "only a PyTorch model has buffers to make states of");
  const ResolvedInputs resolved = resolve_inputs(inputs_, requests);
  Builder b;
  const Values inputs = build_inputs(b, resolved, {});
  const Values outputs = Resizer(b, *graph_, resolved).copy(graph_->body(), inputs);
  return {.graph = std::move(b).finish(outputs), .signature = {resolved.names, output_names_, resolved.default_sizes}};
}

std::string BuiltProgram::str() const { return print(*graph_); }

}  // namespace transom
