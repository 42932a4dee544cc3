#include "formats/coreml/program/write/writer.h"

#include <algorithm>

#include "export/stored_weights.h"
#include "formats/coreml/boundary.h"
#include "formats/coreml/container.h"
#include "formats/coreml/program/encoded_weights.h"
#include "formats/coreml/program/write/function.h"
#include "formats/coreml/program/write/lower_ops.h"
#include "formats/coreml/program/write/native_forms.h"
#include "formats/coreml/program/write/write_ops.h"
#include "formats/coreml/traits.h"
#include "ir/ops/ops.h"
#include "support/error.h"
#include "support/text.h"
#include "transforms/specialize.h"

namespace transom::coreml {
namespace {

Target target(int version) {
  return {.name = fmt::format("Core ML for iOS {}", ios_of_version(version)),
          .supports = [version](const Node& node) { return supports_op(node, version); },
          .lower = lower_op,
          .most_rank = kMostRank,
          .fuses_attention = version >= kIos18,
          .largest_integer = integer_limits(DType::i32).highest};
}

Backend backend(int version, std::optional<Precision> precision, std::optional<Unit> unit = {}) {
  return {.target = target(version),
          .size_limits = SizeLimits::declared,
          .boundary_type = [version](const Type& type) { return boundary_type(type, version); },
          .precision = precision,
          .unit = unit};
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature, int version) {
  const std::vector<std::string> at_interface = interface_blockers(graph, signature, version);
  return at_interface.empty() ? find_blockers(graph, target(version)) : at_interface;
}

/// The first version that has the interface and the native ops, and that keeps the weights in the precision that is
/// asked for.
int oldest_version(const Program& source, const ModuleToWrite& module) {
  const std::optional<Precision> precision = module.precision;
  const auto attends = [](const Node& node) { return node.op.as<Attention>() || node.op.as<Softmax>(); };
  if (module.unit == Unit::gpu && any_node(source.graph, attends)) return kIos18;
  if (!trait_blockers(source.graph, source.signature, kIos17).empty()) return kIos18;
  const auto is_native_recurrence = [](const Node* node) {
    return node->op.as<Recurrent>() != nullptr && node->op.as<Recurrent>()->cell != Cell::gru;
  };
  if (precision == Precision::fp16 && std::ranges::any_of(source.graph.body().nodes, is_native_recurrence))
    return kIos17;
  if (any_node(source.graph, [](const Node& node) { return node.op.as<FakeQuantize>() != nullptr; })) return kIos17;
  const auto has_half = [](const Values& values) { return std::ranges::count(values, DType::f16, &Value::dtype) > 0; };
  const auto is_better_on_ios16 = [](const Node& node) {
    return averages_flexible_axes(node) || node.op.as<PixelUnshuffle>() != nullptr;
  };
  const Graph& graph = source.graph;
  return has_half(graph.inputs()) || has_half(graph.outputs()) || any_node(graph, is_better_on_ios16) ? kIos16 : kIos15;
}

int version_kept(const ModuleToWrite& module) {
  return module.original != nullptr ? decode_description(open_container(*module.original).model).version : kIos15;
}

/// The first version that keeps the graph's compressed weights as small as they are.
int version_for_weights(const Graph& graph) {
  int version = kIos15;
  for (const Node* node : graph.body().nodes) {
    const Tensor* constant = constant_of(node->result());
    if (const auto encoding = constant != nullptr ? stored_encoding(*constant) : std::nullopt)
      version = std::max(version, version_for(*encoding));
  }
  return version;
}

void keep_weights_compressed(Block& main, int version, std::vector<std::string>& warnings) {
  int needed = version;
  edit_operations(main, [&](Operation& op, Operations& before) {
    const auto encoding = op.type == "const" ? stored_encoding(op.value) : std::nullopt;
    if (!encoding) return;
    needed = std::max(needed, version_for(*encoding));
    if (can_store(*encoding, version)) store_encoded(*encoding, version, op, before);
  });
  if (needed == version) return;
  warnings.push_back(
      fmt::format("Some compressed weights take more room than in the source. iOS {} can hold them as they are.",
                  ios_of_version(needed)));
}

MilModel assemble(const Pipeline& pipeline, const std::string& name, Program program, const Graph& source, int version,
                  std::vector<std::string>& warnings) {
  const Description description = describe(program, source, version, name);
  const auto native_forms = [&](const Graph& graph) {
    return to_native_forms(graph, program.signature, version, pipeline.unit());
  };
  program.graph = pipeline.apply({"share-weights", share_weights}, std::move(program.graph));
  program.graph = pipeline.in_file_order(pipeline.apply({"native-forms", native_forms}, std::move(program.graph)));
  Block main = emit_function(program, version);
  keep_weights_compressed(main, version, warnings);
  return {description, opset_name(version), std::move(main)};
}

/// Adds the function, and those that are the same with sizes fixed.
void add_functions(const Pipeline& pipeline, const FunctionToWrite& function, Program legal, int version,
                   Translation& translation) {
  std::vector<MilModel> further;
  const bool is_itself_fixed = legal.signature.fixed_functions.contains(function.name);
  for (const auto& [name, sizes] : legal.signature.fixed_functions) {
    const Graph source = specialize(function.program.graph, sizes);
    Program fixed = with_sizes_fixed(legal, sizes, pipeline.target());
    const std::vector<std::string> found = all_blockers(fixed.graph, fixed.signature, version);
    check(found.empty(), "Core ML cannot hold the function \"{}\" exactly:{}", name, TextBlock::of(found));
    (name == function.name ? translation.functions : further)
        .push_back(assemble(pipeline, name, std::move(fixed), source, version, translation.warnings));
  }
  if (!is_itself_fixed) {
    translation.functions.push_back(
        assemble(pipeline, function.name, std::move(legal), function.program.graph, version, translation.warnings));
  }
  std::ranges::move(further, std::back_inserter(translation.functions));
}

void translate(const ModuleToWrite& module, const FunctionToWrite& function, std::optional<int> ios,
               Translation& translation) {
  const Program& source = function.program;
  const std::optional<Precision> precision = module.precision;
  const int oldest = ios ? version_of_ios(*ios) : std::max(oldest_version(source, module), version_kept(module));
  const int newest = ios ? oldest : std::max(oldest, kIos18);  // Nothing that is written needs a later one.

  const Signature signature = adapted_signature(source, translation.warnings);
  for (int version = oldest;; ++version) {
    Pipeline pipeline(source, backend(version, precision, module.unit), function.hooks);
    Program program{pipeline.narrows() ? pipeline.preview() : pipeline.finish(), signature};
    if (version < std::min(newest, version_for_weights(program.graph))) continue;
    std::vector<std::string> found = all_blockers(program.graph, signature, version);
    // Narrowing runs the model, so it waits until the version is settled.
    if (found.empty() && pipeline.narrows()) {
      program.graph = pipeline.finish();
      found = all_blockers(program.graph, signature, version);
    }
    if (found.empty()) return add_functions(pipeline, function, std::move(program), version, translation);
    const bool hopeless = version == newest || !all_blockers(program.graph, signature, newest).empty();
    check(!hopeless, "{} cannot hold this model exactly:{}", ios ? target(version).name : "Core ML",
          TextBlock::of(found));
  }
}

/// Whether the package has to list its functions.
bool has_named_functions(const ModuleToWrite& module) {
  const FunctionToWrite& first = module.functions[0];
  return module.functions.size() > 1 || first.name != kMainFunction || !first.program.signature.fixed_functions.empty();
}

}  // namespace

Translation translate(const ModuleToWrite& module) {
  constexpr int kFirstIosWithFunctions = 18;
  std::optional<int> ios = module.ios;
  if (has_named_functions(module)) {
    ios = ios.value_or(std::max(kFirstIosWithFunctions, ios_of_version(version_kept(module))));
    check(ios >= kFirstIosWithFunctions, "named functions need an ML Program for iOS {}", kFirstIosWithFunctions);
    for (const FunctionToWrite& function : module.functions)
      check(!function.program.signature.classes, "the classifier \"{}\" cannot be one of several functions",
            function.name);
  }
  Translation translation;
  for (const FunctionToWrite& function : module.functions) translate(module, function, ios, translation);
  translation.functions[0].metadata.insert(module.metadata.begin(), module.metadata.end());
  return translation;
}

std::vector<std::string> blockers(const Program& source) {
  const PipelineHooks none;
  return all_blockers(Pipeline(source, backend(kIos26, Precision::fp32), none).finish(), source.signature, kIos26);
}

}  // namespace transom::coreml
