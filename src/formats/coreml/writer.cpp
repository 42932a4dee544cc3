#include "formats/coreml/writer.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/coreml/write_ops.h"
#include "passes/fuse.h"
#include "passes/interface.h"
#include "passes/precision.h"
#include "passes/size_record.h"

namespace transom::coreml {
namespace {

Target target(int version) {
  return {.name = fmt::format("Core ML for iOS {}", ios_of_version(version)),
          .supports = [version](const Node& node) { return supports_op(node, version); },
          .most_rank = kMostRank,
          .largest_integer = integer_limits(DType::i32).highest};
}

/// Rules 2, 3 and 5.
Type boundary_type(const Type& type, int version) {
  const bool stays_half = type.dtype == DType::f16 && version >= kIos16;
  return {is_integer(type.dtype) ? DType::i32 : stays_half ? DType::f16 : DType::f32, type.shape.padded_to(1)};
}

Graph lower(const Graph& source, int version, Precision precision) {
  Graph graph = adapt_interface(source, [&](const Type& type) { return boundary_type(type, version); });
  graph = legalize(fuse(precision == Precision::fp32 ? to_single_precision(graph) : std::move(graph)), target(version));
  return precision == Precision::fp16 ? legalize(to_half_precision(graph), target(version)) : std::move(graph);
}

std::vector<std::string> interface_blockers(const Graph& graph, const Signature& signature, int version) {
  std::vector<std::string> found;
  if (graph.inputs().empty() && version < kIos18) found.emplace_back("a model without inputs needs iOS 18");
  const auto check_port = [&](std::string_view role, const std::string& name, Value value) {
    if (value.rank() > kMostRank)
      found.push_back(fmt::format("the {} \"{}\" is {}, and Core ML has at most {} axes; reshape it in the model", role,
                                  printable(name), value.type(), kMostRank));
    if (std::ranges::count(value.shape(), Dim(0)) > 0)
      found.push_back(fmt::format("the {} \"{}\" is empty, which Core ML does not allow", role, printable(name)));
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) check_port("input", signature.inputs[i], graph.inputs()[i]);
  for (size_t i = 0; i < graph.outputs().size(); ++i) check_port("output", signature.outputs[i], graph.outputs()[i]);
  for (const Dim& symbol : input_symbols(graph)) {
    if (symbol.range().is_bounded()) continue;  // Rule 12.
    found.push_back(
        fmt::format("the size {0} has no upper bound; give it one, as with --dim {0}={1}..1024 or RangeDim({1}, 1024)",
                    symbol, symbol.range().lowest));
  }
  return found;
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature, int version) {
  const std::vector<std::string> at_interface = interface_blockers(graph, signature, version);
  return at_interface.empty() ? find_blockers(graph, target(version)) : at_interface;
}

Signature with_legal_names(Signature signature, std::vector<std::string>& warnings) {
  std::set<std::string> taken(reserved_words().begin(), reserved_words().end());
  for (auto* names : {&signature.inputs, &signature.outputs}) {
    for (std::string& name : *names) {
      std::string legal = to_identifier(name);
      while (!taken.insert(legal).second) legal += '_';
      if (legal != name)
        warnings.push_back(fmt::format("\"{}\" is renamed to \"{}\", since Core ML does not allow that name.",
                                       printable(name), legal));
      name = legal;
    }
  }
  return signature;
}

Feature describe_input(const std::string& name, const Type& type, const Bindings& defaults) {
  Feature feature{name, type.dtype, {}, {}};
  for (const Dim& size : type.shape) {
    const Range range = size.range();
    feature.shape.push_back(defaults.find(size).value_or(std::max<int64_t>(range.lowest, 1)));
    if (!type.shape.is_constant()) feature.ranges.push_back({std::max<int64_t>(range.lowest, 1), range.highest});
  }
  return feature;
}

MilModel assemble(const Program& program, const Graph& source, int version) {
  MilModel model{.version = version, .opset = opset_name(version), .main = Emitter(program, version).emit_program()};
  const auto& [inputs, outputs, defaults] = program.signature;
  for (size_t i = 0; i < inputs.size(); ++i)
    model.inputs.push_back(describe_input(inputs[i], program.graph.inputs()[i].type(), defaults));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = program.graph.outputs()[i].type();
    model.outputs.push_back(
        {outputs[i], type.dtype, type.shape.is_constant() ? type.shape.values() : Ints(), {}});  // Rule 11.
  }
  if (!input_symbols(program.graph).empty())
    model.metadata.emplace(SizeRecord::kKey, SizeRecord::of(program, source).str());
  return model;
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

Translation translate(const Program& source, const WriteOptions& options) {
  const auto is_half = [](Value value) { return value.dtype() == DType::f16; };
  const bool has_half_interface =
      std::ranges::any_of(source.graph.inputs(), is_half) || std::ranges::any_of(source.graph.outputs(), is_half);
  const int oldest = options.ios ? version_of_ios(*options.ios) : has_half_interface ? kIos16 : kIos15;
  const int newest = options.ios ? oldest : kIos18;  // Nothing that is written needs a later one.

  std::vector<std::string> warnings;
  const Signature signature = with_legal_names(source.signature, warnings);
  note_narrowing(source.graph, warnings);
  for (int version = oldest;; ++version) {
    const Program program{lower(source.graph, version, options.precision), signature};
    const std::vector<std::string> found = all_blockers(program.graph, signature, version);
    if (found.empty()) return {assemble(program, source.graph, version), warnings};
    const bool hopeless = version == newest || !all_blockers(program.graph, signature, newest).empty();
    check(!hopeless, "{} cannot hold this model exactly:\n  {}", options.ios ? target(version).name : "Core ML",
          join(found, "\n  "));
  }
}

std::vector<std::string> blockers(const Program& source) {
  return all_blockers(lower(source.graph, kIos26, Precision::fp32), source.signature, kIos26);
}

}  // namespace transom::coreml
