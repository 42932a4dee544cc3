#include "formats/onnx/format.h"

#include <algorithm>

#include "formats/onnx/read/reader.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/write/quantize.h"
#include "formats/onnx/write/writer.h"
#include "io/proto.h"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtensions[] = {".onnx"};

bool detect(const StoredModel& model) { return is_message(model.file.view()) && looks_like_onnx(model.file); }

int opset_of(const ProtoReader& model) {
  for (const ProtoReader& entry : model.messages(model::kOpsetImport)) {
    const std::string_view domain = entry.bytes(opset::kDomain);
    if (domain.empty() || domain == "ai.onnx") return static_cast<int>(entry.integer(opset::kVersion));
  }
  return 0;
}

ModelFile read_file(const StoredModel& model, const InputRequests& requests, const NamedTensors& /*samples*/) {
  return {.program = read(model.file, model.folder, requests),
          .read_for_shapes =
              [model](const std::vector<Ints>& shapes) { return read_for_shapes(model.file, model.folder, shapes); },
          .metadata = metadata_of(model.file),
          .version = opset_of(ProtoReader(model.file.view()))};
}

void check_options(const ConvertOptions& options) {
  check(!options.ios, "a deployment target only applies to Core ML");
}

Written write_file(const ModuleToWrite& module, const fs::path& path) {
  const FunctionToWrite& main = module.functions[0];
  WriteOptions settings{.precision = module.precision, .hooks = main.hooks, .metadata = module.metadata};
  if (module.original != nullptr) {
    constexpr int kOldestWithChannelScales = 13;
    const ProtoReader original(module.original->file.view());
    settings.opset = std::clamp(opset_of(original), kOldestWithChannelScales, kNewestWrittenOpset);
    settings.description.integer(model::kModelVersion, original.integer(model::kModelVersion));
    for (const uint32_t field : {model::kDomain, model::kDocString})
      settings.description.bytes(field, original.bytes(field));
  }
  settings.opset = module.opset.value_or(settings.opset);
  return {.target = fmt::format("ONNX opset {}{}", settings.opset, precision_suffix(module.precision)),
          .warnings = write(main.program, path, settings)};
}

bool copy_file(const ModelSource& source, const fs::path& path) {
  copy(source.stored, path);
  return true;
}

CompressionReport compress_file(const ModelSource& source, const fs::path& path, const CompressOptions& options) {
  if (!options.plan) fail("only an ML Program's weights can be decompressed");
  compression::Compressor compressor(*options.plan);
  const uint64_t bytes = quantize_weights(source.stored, path, compressor);
  return {.bytes_before = bytes, .weights = compressor.records(), .warnings = compressor.finish()};
}

const Writer kWriter{
    .title = "ONNX",
    .key = "onnx",
    .check_options = check_options,
    .write = write_file,
    .blockers = blockers,
    .copy = copy_file,
    .keeps_compressed_weights = true,
    .companion_suffix = ".data",
    .repoint = repoint,
    .compress = compress_file,
};

}  // namespace

const Format kFormat{
    .name = "ONNX",
    .op_set = "onnx",
    .extensions = kExtensions,
    .detect = detect,
    .read = read_file,
    .ops = [] { return SupportedOps{supported_ops()}; },
    .writer = &kWriter,
};

}  // namespace transom::onnx
