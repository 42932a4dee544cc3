#include "formats/onnx/write/writer.h"

#include <algorithm>

#include "export/stored_weights.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/accuracy.h"
#include "formats/onnx/write/lower_ops.h"
#include "formats/onnx/write/write_ops.h"
#include "formats/onnx/write/write_quantized.h"
#include "import/size_record.h"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

/// The oldest that has the opset, so that the most runtimes open the file.
int64_t ir_version(int opset) {
  constexpr int kFirstOpsetsAfterVersion6[] = {12, 15, 19, 21, 23, 24, 25};
  return 6 + std::ranges::count_if(kFirstOpsetsAfterVersion6, [&](int first) { return first <= opset; });
}

bool rounds_doubles(const Graph& graph, int opset) {
  return any_node(graph, [&](const Node& node) {
    return node.types[0].dtype == DType::f64 && supports_op(node, opset).dtype == DType::f32;
  });
}

Target target(int opset) {
  check(opset >= kOldestWrittenOpset && opset <= kNewestWrittenOpset, "opset {} is not supported; choose {} to {}",
        opset, kOldestWrittenOpset, kNewestWrittenOpset);
  return {.name = fmt::format("ONNX opset {}", opset),
          .supports = [opset](const Node& node) { return supports_op(node, opset); },
          .lower = lower_op};
}

Program lower(const Program& source, const WriteOptions& options) {
  Pipeline pipeline(source,
                    {.target = target(options.opset),
                     .size_limits = SizeLimits::none,
                     .boundary_type = std::identity(),
                     .precision = options.precision,
                     .before_legalizing = {{"keep-accuracy", keep_accuracy}}},
                    options.hooks);
  Graph graph = pipeline.finish();
  graph = pipeline.apply({"avoid-pad-fusion", avoid_pad_fusion}, std::move(graph));
  graph = pipeline.apply({"share-weights", share_weights}, std::move(graph));
  graph = pipeline.apply({"unsigned-weights", to_unsigned_weights}, std::move(graph));
  graph = pipeline.apply({"integer-layers", to_integer_layers}, std::move(graph));
  graph = pipeline.apply(
      {"decode-weights", [&](const Graph& before) { return decode_other_weights(before, options.opset); }},
      std::move(graph));
  return {std::move(graph), source.signature};
}

}  // namespace

std::vector<std::string> blockers(const Program& source) {
  const WriteOptions usual;
  return find_blockers(lower(source, usual).graph, target(usual.opset));
}

Translation translate(const Program& source, const WriteOptions& options) {
  Translation translation{lower(source, options)};
  expect_legal(translation.program.graph, target(options.opset));
  if (!input_symbols(translation.program.graph).empty())
    translation.size_record = SizeRecord::of(translation.program, source.graph).str();
  if (rounds_doubles(source.graph, options.opset)) {
    translation.warnings = {
        "Some float64 ops are computed in float32, because ONNX Runtime has no float64 form of them."};
  }
  return translation;
}

std::vector<std::string> write(const Program& source, const fs::path& path, const WriteOptions& options) {
  Translation translation = translate(source, options);
  write(translation, path, options);
  return std::move(translation.warnings);
}

void write(const Translation& translation, const fs::path& path, const WriteOptions& options) {
  const Program& program = translation.program;
  const std::string data_name = external_data_name(path);
  std::optional<OutputFile> data;
  uint64_t bytes = weight_bytes(program.graph);
  for (const auto& entry : options.training_state) bytes += entry.second.byte_size();
  if (bytes > options.most_embedded_bytes) data.emplace(path.parent_path() / data_name);
  ProtoWriter encoded;
  encoded.integer(model::kIrVersion, ir_version(options.opset))
      .bytes(model::kProducerName, "transom")
      .message(model::kGraph, Emitter(program, options.opset, data ? &*data : nullptr, data_name).emit_program())
      .message(model::kOpsetImport, ProtoWriter().bytes(opset::kDomain, "").integer(opset::kVersion, options.opset));
  if (has_contributed_ops(program.graph))
    encoded.message(model::kOpsetImport,
                    ProtoWriter().bytes(opset::kDomain, kContributedDomain).integer(opset::kVersion, 1));
  encoded.append(options.description);
  if (!translation.size_record.empty())
    encoded.map_entry(model::kMetadataProps, SizeRecord::kKey, translation.size_record);
  for (const auto& [key, text] : options.metadata) encoded.map_entry(model::kMetadataProps, key, text);
  if (!options.training_state.empty()) {
    ProtoWriter state;
    state.bytes(graph::kName, "state");
    for (const auto& [name, value] : options.training_state)
      state.message(graph::kInitializer, encode_tensor(name, value, data ? &*data : nullptr, data_name));
    encoded.message(model::kTrainingInfo, ProtoWriter().message(training_info::kAlgorithm, state));
  }
  if (data) data->close();
  OutputFile file(path);
  encoded.write_to(file);
  file.close();
}

}  // namespace transom::onnx
