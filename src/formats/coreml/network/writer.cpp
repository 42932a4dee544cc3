#include "formats/coreml/network/writer.h"

#include "export/empty_tensors.h"
#include "export/stored_weights.h"
#include "formats/coreml/boundary.h"
#include "formats/coreml/common/forms.h"
#include "formats/coreml/network/write_layers.h"
#include "formats/coreml/schema.h"
#include "formats/coreml/traits.h"
#include "ir/ops/sources.h"
#include "support/error.h"

namespace transom::coreml::nn {
namespace {

constexpr uint64_t kLargestMessage = (uint64_t{1} << 31) - 1;

Target target(int version) {
  return {.name = "A NeuralNetwork",
          .supports = [version](const Node& node) { return supports_layer(node, version); },
          .lower = without_empty_tensors,
          .most_rank = kMostRank,
          .largest_integer = kLargestInteger};
}

Graph lower(const Program& source, int version, const PipelineHooks& hooks) {
  Backend backend{.target = target(version),
                  .size_limits = SizeLimits::declared,
                  .boundary_type = [version](const Type& type) { return boundary_type(type, version); },
                  .precision = Precision::fp32};
  return Pipeline(source, std::move(backend), hooks).finish();
}

std::vector<std::string> all_blockers(const Graph& graph, const Signature& signature, int version) {
  std::vector<std::string> found = interface_blockers(graph, signature, version);
  if (found.empty()) found = find_blockers(graph, target(version));
  if (weight_bytes(graph) > kLargestMessage)
    found.emplace_back("the weights take 2 GB or more, which is the limit of the file");
  return found;
}

void refuse_unless_empty(const std::vector<std::string>& blockers) {
  check(blockers.empty(),
        "a NeuralNetwork cannot hold this model exactly:{}\n"
        "Use ML Program instead: write an .mlpackage, or pass convert_to=\"mlprogram\".",
        TextBlock::of(blockers));
}

Record labels_of(const Classes& classes) {
  if (const auto* numbers = std::get_if<Ints>(&classes.labels))
    return Record("int64ClassLabels").integers("vector", *numbers);
  Record names("stringClassLabels");
  for (const std::string& name : std::get<std::vector<std::string>>(classes.labels)) names.text("vector", name);
  return names;
}

bool computes_integers(const Graph& graph) {
  return any_node(graph, [](const Node& node) {
    return node.op.as<Constant>() == nullptr && std::ranges::any_of(node.types, is_integer, &Type::dtype);
  });
}

}  // namespace

Written write(const Program& source, const std::filesystem::path& path, std::optional<int> ios,
              const PipelineHooks& hooks, const Metadata& metadata) {
  check(ios.value_or(14) == 14 || ios == 13,
        "a NeuralNetwork is for iOS 13 or 14; for iOS {}, use ML Program: write an .mlpackage", ios.value_or(0));
  const int newest = ios == 13 ? kIos13 : kIos14;
  std::vector<std::string> warnings;
  const Program program{lower(source, newest, hooks), adapted_signature(source, warnings)};
  refuse_unless_empty(all_blockers(program.graph, program.signature, newest));
  if (has_encoded_weights(program.graph))
    warnings.emplace_back("The compressed weights are written as float32. An ML Program can hold them as they are.");
  if (computes_integers(program.graph)) {
    warnings.emplace_back(
        "A NeuralNetwork computes sizes and other integers as floats. They are exact up to 2^24 on the "
        "CPU, and only up to 2048 on the GPU and the Neural Engine.");
  }

  const std::optional<Classes>& classes = program.signature.classes;
  const std::optional<Program> plain = classes ? std::optional(without_label(program)) : std::nullopt;
  Emitter emitter(plain ? *plain : program);
  Record network = emitter.emit_network();
  if (classes)
    network.text("labelProbabilityLayerName", program.signature.outputs[*classes->scores_output])
        .message(labels_of(*classes));
  if (!program.signature.input_defaults.empty()) emitter.need_ios14();
  const int version = ios ? newest : emitter.version();
  Description described = describe(program, source.graph, version);
  described.metadata.insert(metadata.begin(), metadata.end());
  ProtoWriter encoded = encode_description(described);
  encoded.message(classes ? model::kNeuralNetworkClassifier : model::kNeuralNetwork, network.fields());
  if (encoded.size() > kLargestMessage) refuse_unless_empty({"the file would take 2 GB or more"});
  OutputFile file(path);
  encoded.write_to(file);
  file.close();
  return {version == kIos13 ? 13 : 14, warnings};
}

std::vector<std::string> blockers(const Program& source) {
  return all_blockers(lower(source, kIos14, {}), source.signature, kIos14);
}

}  // namespace transom::coreml::nn
