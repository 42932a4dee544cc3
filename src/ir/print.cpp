#include "ir/print.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"
#include "tensor/cast.h"

namespace transom {
namespace {

class Printer {
 public:
  Printer(const Graph& graph, int64_t most_elements)
      : numbers_(graph.value_count()), symbols_(input_symbols(graph)), most_elements_(most_elements) {}

  std::string graph_text(const Region& body) {
    const std::string text = region_text(body, "");
    std::vector<std::string> ranges;
    for (const Dim& symbol : symbols_) ranges.push_back(fmt::format("{}: {}", symbol, symbol.range()));
    return fmt::format("{}{}\n", ranges.empty() ? "" : fmt::format("sizes {}\n", join(ranges)), text);
  }

 private:
  std::string region_text(const Region& region, const std::string& indent) {
    std::string text = fmt::format("({}) {{\n", define(region.parameters));
    for (const Condition& guard : region.guards) text += fmt::format("{}  require {};\n", indent, guard);
    for (const Node* node : region.nodes) text += fmt::format("{}  {};\n", indent, node_text(*node, indent + "  "));
    return text + fmt::format("{0}  return {1}\n{0}}}", indent, join(names(region.results)));
  }

  std::string node_text(const Node& node, const std::string& indent) {
    const OpDefinition& definition = node.op.definition();
    std::vector<std::string> arguments = names(node.inputs);
    const std::vector<Field> fields = node.op.fields();
    const std::vector<std::string_view> field_names = split(definition.field_names, ", ");
    for (size_t i = definition.name.ends_with('*') ? 1 : 0; i < fields.size(); ++i) {
      const std::string value = std::visit([&](const auto& field) { return field_text(field); }, fields[i]);
      arguments.push_back(fmt::format("{}={}", field_names[i], value));
    }
    for (const Dim& size : definition.defines_sizes ? node.op.sizes() : Shape()) {
      if (size.as_symbol() != nullptr && std::ranges::count(symbols_, size) == 0) symbols_.push_back(size);
    }
    std::string text = fmt::format("{} = {}({})", define(node.results()), node.op.name(), join(arguments));
    for (const Region* region : node.regions) text += " " + region_text(*region, indent);
    return text;
  }

  std::string field_text(const EnumField& field) const { return std::string(field.names[*field.value]); }
  std::string field_text(const Ints* list) const { return fmt::format("[{}]", join(*list)); }
  std::string field_text(const DType* dtype) const { return std::string(short_name(*dtype)); }
  std::string field_text(const auto* value) const { return fmt::format("{}", *value); }
  std::string field_text(const Tensor* tensor) const {
    return fmt::format("{}{{{}}}", Type::of(*tensor), tensor->size() > most_elements_ ? "..." : elements_text(*tensor));
  }

  static std::string elements_text(const Tensor& tensor) {
    if (!is_inexact(tensor.dtype())) return join(to_ints(tensor));
    const Tensor parts = is_complex(tensor.dtype()) ? as_real_pairs(tensor) : tensor;
    if (parts.dtype() == DType::f64) return join(to_doubles(parts));
    const Tensor floats = cast(parts, DType::f32);
    return join(std::span(floats.data<float>(), floats.size()));
  }

  std::string define(const Values& values) {
    std::vector<std::string> parts;
    for (const Value value : values) {
      numbers_[value.id()] = count_++;
      parts.push_back(fmt::format("v{}: {}", numbers_[value.id()], value.type()));
    }
    return join(parts);
  }

  std::vector<std::string> names(const Values& values) const {
    std::vector<std::string> parts;
    for (const Value value : values) parts.push_back(fmt::format("v{}", numbers_[value.id()]));
    return parts;
  }

  std::vector<int> numbers_;
  int count_ = 0;
  Shape symbols_;
  int64_t most_elements_;
};

}  // namespace

std::string print(const Graph& graph, int64_t most_elements) {
  return Printer(graph, most_elements).graph_text(graph.body());
}

}  // namespace transom
