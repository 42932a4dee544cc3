#include "formats/coreml/boundary.h"

#include <algorithm>
#include <set>

#include "formats/coreml/program/mil.h"
#include "formats/coreml/traits.h"
#include "import/size_record.h"
#include "support/error.h"

namespace transom::coreml {
namespace {

Signature with_legal_names(Signature signature, std::vector<std::string>& warnings) {
  std::set<std::string> taken(reserved_words().begin(), reserved_words().end());
  // Legal names are handed out first, so that none of them comes to mean another input.
  std::vector<std::string*> illegal;
  for (auto* names : {&signature.inputs, &signature.outputs}) {
    for (std::string& name : *names) {
      if (name != to_identifier(name) || !taken.insert(name).second) illegal.push_back(&name);
    }
  }
  for (std::string* name : illegal) {
    std::string legal = to_identifier(*name);
    while (!taken.insert(legal).second) legal += '_';
    warnings.push_back(
        fmt::format("\"{}\" is renamed to \"{}\", since Core ML does not allow that name.", printable(*name), legal));
    *name = legal;
  }
  return signature;
}

Feature describe_input(const std::string& name, const Type& type, const Bindings& defaults) {
  Feature feature{name, type.dtype, {}, {}};
  for (const Dim& size : type.shape) {
    const Range range = size.range();
    feature.shape.push_back(defaults.find(size).value_or(std::max<int64_t>(range.lowest, 1)));
    if (!type.shape.is_constant())
      feature.ranges.push_back({std::max<int64_t>(range.lowest, 1), range.is_bounded() ? range.highest : kUnknown});
  }
  return feature;
}

/// What the user should know about types that Core ML does not have.
void note_narrowing(const Graph& source, std::vector<std::string>& warnings) {
  const auto crosses = [&](DType dtype) {
    return std::ranges::count(source.inputs(), dtype, &Value::dtype) +
               std::ranges::count(source.outputs(), dtype, &Value::dtype) >
           0;
  };
  if (crosses(DType::i64))
    warnings.emplace_back("int64 inputs and outputs are int32, and all integers must stay within 32 bits.");
  if (crosses(DType::boolean)) warnings.emplace_back("bool inputs and outputs are float32, with 0 for false.");
  if (crosses(DType::f64) || crosses(DType::c128))
    warnings.emplace_back("float64 is computed in less precision, since Core ML does not have it.");
}

}  // namespace

Type boundary_type(const Type& type, int version) {
  const bool stays_half = type.dtype == DType::f16 && version >= kIos16;
  return {is_integer(type.dtype) ? DType::i32 : stays_half ? DType::f16 : DType::f32, type.shape.padded_to(1)};
}

std::vector<std::string> interface_blockers(const Graph& graph, const Signature& signature, int version) {
  std::vector<std::string> found = trait_blockers(graph, signature, version);
  if (graph.inputs().empty() && version < kIos18) found.emplace_back("a model without inputs needs iOS 18");
  const auto check_port = [&](std::string_view role, const std::string& name, Value value) {
    if (value.rank() > kMostRank)
      found.push_back(fmt::format("the {} \"{}\" is {}, and Core ML has at most {} axes; reshape it in the model", role,
                                  printable(name), value.type(), kMostRank));
    if (std::ranges::count(value.shape(), Dim(0)) > 0)
      found.push_back(fmt::format("the {} \"{}\" is empty, which Core ML does not allow; leave it out of the model",
                                  role, printable(name)));
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) check_port("input", signature.inputs[i], graph.inputs()[i]);
  for (size_t i = 0; i < graph.outputs().size(); ++i) check_port("output", signature.outputs[i], graph.outputs()[i]);
  for (const Dim& symbol : input_symbols(graph)) {
    if (symbol.range().is_bounded() || version < kIos15) continue;  // Only a NeuralNetwork takes any size.
    found.push_back(
        fmt::format("the size {0} has no upper bound; give it one, as with --dim {0}={1}..1024 or RangeDim({1}, 1024)",
                    symbol, symbol.range().lowest));
  }
  return found;
}

Signature adapted_signature(const Program& source, std::vector<std::string>& warnings) {
  Signature signature = with_legal_names(source.signature, warnings);
  if (signature.classes) {
    note_narrowing(without_label(source).graph, warnings);
  } else {
    note_narrowing(source.graph, warnings);
  }
  return signature;
}

Description describe(const Program& program, const Graph& source, int version, std::string_view function) {
  Description described{.version = version, .function = std::string(function)};
  const std::vector<std::string>& inputs = program.signature.inputs;
  const std::vector<std::string>& outputs = program.signature.outputs;
  const Bindings& defaults = program.signature.default_sizes;
  for (size_t i = 0; i < inputs.size(); ++i)
    described.inputs.push_back(describe_input(inputs[i], program.graph.inputs()[i].type(), defaults));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = program.graph.outputs()[i].type();
    described.outputs.push_back({outputs[i], type.dtype, type.shape.is_constant() ? type.shape.values() : Ints()});
  }
  if (!input_symbols(program.graph).empty())
    described.metadata.emplace(SizeRecord::key_of(function), SizeRecord::of(program, source).str());
  describe_traits(program, described);
  return described;
}

}  // namespace transom::coreml
