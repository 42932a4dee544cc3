#include "export/value_names.h"

#include "ir/ops/sources.h"
#include "support/error.h"
#include "support/text.h"

namespace transom {

ValueNames::ValueNames(const Graph& graph, const Signature& signature, std::span<const std::string_view> reserved)
    : names_(graph.value_count()) {
  for (const std::string_view word : reserved) taken_.emplace(word);
  const auto take = [&](const std::string& name) {
    check(taken_.insert(name).second, "the name \"{}\" is taken", name);
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) take(names_[graph.inputs()[i].id()] = signature.inputs[i]);
  // An output that is an input, a constant or another output keeps its own name, and the writer adds a copy.
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Value output = graph.outputs()[i];
    // ONNX lets a model list an input, or an output once more, among its outputs.
    if (names_[output.id()] != signature.outputs[i]) take(signature.outputs[i]);
    if (names_[output.id()].empty() && constant_of(output) == nullptr) names_[output.id()] = signature.outputs[i];
  }
}

const std::string& ValueNames::define(Value value) {
  std::string& name = names_[value.id()];
  if (!name.empty()) return name;
  name = to_identifier(value.label());
  if (value.label().empty() || !taken_.insert(name).second) {
    const LocationPtr& location = value.node().location;
    name = temporary(location && !location->node.empty() ? location->node : value.node().op.name());
  }
  return name;
}

std::string ValueNames::temporary(std::string_view hint) {
  while (true) {
    std::string name = fmt::format("{}_t{}", to_identifier(hint), temporaries_++);
    if (taken_.insert(name).second) return name;
  }
}

}  // namespace transom
