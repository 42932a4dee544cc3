#include "formats/coreml/formats.h"

#include "formats/coreml/network/quantize.h"
#include "formats/coreml/network/writer.h"
#include "formats/coreml/pipeline/pipeline.h"
#include "formats/coreml/pipeline/suppression.h"
#include "formats/coreml/program/compress.h"
#include "formats/coreml/program/device_program.h"
#include "formats/coreml/program/package.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/program/stored_weights.h"
#include "formats/coreml/program/write/writer.h"
#include "formats/coreml/reader.h"

namespace transom::coreml {
namespace {

namespace fs = std::filesystem;
using Classifier = InterfaceTraits::Classifier;

constexpr std::string_view kProgramExtensions[] = {".mlpackage"};
constexpr std::string_view kNetworkExtensions[] = {".mlmodel"};

constexpr InterfaceTraits interface_with(Classifier classifier, bool is_program) {
  return {.images = InterfaceTraits::Images::any,
          .has_ranges = true,
          .has_enumerated_shapes = true,
          .states = InterfaceTraits::States::float16,
          .classifier = classifier,
          .has_functions = is_program,
          .has_units = is_program,
          .needs_upper_bounds = is_program,
          .has_optional_inputs = true};
}

bool is_model(const StoredModel& model) { return is_message(model.file.view()) && looks_like_model(model.file); }

ModelFile read_file(const StoredModel& model, const InputRequests& requests, const NamedTensors& /*samples*/) {
  return read(model, requests);
}

void check_program_options(const ConvertOptions& options) { check(!options.opset, "an opset only applies to ONNX"); }

void check_network_options(const ConvertOptions& options) {
  check_program_options(options);
  check(options.precision != Precision::fp16,
        "a NeuralNetwork has no choice of precision; for fp16, use ML Program: write an .mlpackage");
}

Written write_program(const ModuleToWrite& module, const fs::path& path) {
  const Translation translation = translate(module);
  if (module.original != nullptr) {
    write_package(translation.functions,
                  described_like(open_container(*module.original), translation.functions[0].version), path);
  } else {
    write_package(translation.functions, path);
  }
  const int ios = ios_of_version(translation.functions[0].version);
  Written written{.target = fmt::format("Core ML for iOS {}{}", ios, precision_suffix(module.precision)),
                  .chose_oldest_target = !module.ios,
                  .warnings = translation.warnings};
  for (const MilModel& function : translation.functions)
    written.device_programs.emplace_back(function.function, device_program(function));
  return written;
}

Written write_network(const ModuleToWrite& module, const fs::path& path) {
  const FunctionToWrite& main = module.functions[0];
  const auto [ios, warnings] = nn::write(main.program, path, module.ios, main.hooks, module.metadata);
  return {.target = fmt::format("Core ML NeuralNetwork for iOS {}", ios),
          .chose_oldest_target = !module.ios && ios == 13,
          .warnings = warnings};
}

bool copy_program(const ModelSource& source, const fs::path& path) {
  if (source.package) source.package->copy_to(path);
  return source.package.has_value();
}

bool copy_network(const ModelSource& source, const fs::path& path) {
  write_file(path, source.stored.file.view());
  return true;
}

CompressionReport compress_program(const ModelSource& source, const fs::path& path, const CompressOptions& options) {
  CompressionReport report{.bytes_before = source.package ? source.package->byte_size() : source.stored.file.size()};
  if (options.plan) {
    compression::Compressor compressor(*options.plan);
    report.warnings = compress_weights(source.stored, path, compressor);
    report.weights = compressor.records();
  } else {
    report.warnings = decompress_weights(source.stored, path);
  }
  return report;
}

CompressionReport compress_network(const ModelSource& source, const fs::path& path, const CompressOptions& options) {
  if (!options.plan) fail("only an ML Program's weights can be decompressed");
  return {.bytes_before = source.stored.file.size(),
          .weights = nn::quantize_weights(source.stored, path, *options.plan)};
}

const Writer kProgramWriter{
    .title = "Core ML",
    .key = "coreml",
    .interface = interface_with(Classifier::label_first, true),
    .usual_precision = Precision::fp16,
    .check_options = check_program_options,
    .write = write_program,
    .blockers = blockers,
    .copy = copy_program,
    .keeps_compressed_weights = true,
    .compress = compress_program,
    .add_suppression = write_detector,
};

const Writer kNetworkWriter{
    .title = "NeuralNetwork",
    .key = "neuralnetwork",
    .interface = interface_with(Classifier::label_last, false),
    .usual_precision = Precision::fp32,
    .check_options = check_network_options,
    .write = write_network,
    .blockers = nn::blockers,
    .copy = copy_network,
    .compress = compress_network,
    .add_suppression = write_detector,
};

}  // namespace

const Format kMlProgram{
    .name = "Core ML (ML Program)",
    .op_set = "coreml",
    .extensions = kProgramExtensions,
    .detect = [](const StoredModel& model) { return is_model(model) && holds_program(model); },
    .read = read_file,
    .ops = [] { return SupportedOps{mil::supported_ops()}; },
    .manifest = "Manifest.json",
    .open_package = model_in,
    .has_device_rules = true,
    .stored_weights = stored_weights,
    .writer = &kProgramWriter,
};

const Format kNeuralNetwork{
    .name = "Core ML (NeuralNetwork)",
    .op_set = "coreml",
    .extensions = kNetworkExtensions,
    .detect = [](const StoredModel& model) { return is_model(model) && !holds_program(model); },
    .read = read_file,
    .has_device_rules = true,
    .writer = &kNetworkWriter,
};

}  // namespace transom::coreml
