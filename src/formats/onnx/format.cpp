#include "formats/onnx/format.h"

#include "formats/onnx/read/reader.h"
#include "formats/onnx/write/quantize.h"
#include "formats/onnx/write/writer.h"
#include "io/proto.h"

namespace transom::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtensions[] = {".onnx"};

bool detect(const StoredModel& model) { return is_message(model.file.view()) && looks_like_onnx(model.file); }

ModelFile read_file(const StoredModel& model, const InputRequests& requests, const NamedTensors& /*samples*/) {
  return {.program = read(model.file, model.folder, requests),
          .read_for_shapes =
              [model](const std::vector<Ints>& shapes) { return read_for_shapes(model.file, model.folder, shapes); },
          .metadata = metadata_of(model.file)};
}

void check_options(const ConvertOptions& options) {
  check(!options.ios, "a deployment target only applies to Core ML");
}

Written write_file(const ModuleToWrite& module, const fs::path& path) {
  const FunctionToWrite& main = module.functions[0];
  WriteOptions settings{.precision = module.precision, .hooks = main.hooks, .metadata = module.metadata};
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
