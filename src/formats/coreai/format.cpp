#include "formats/coreai/format.h"

#include "formats/coreai/bytecode/bytecode.h"
#include "formats/coreai/device_program.h"
#include "formats/coreai/read/reader.h"
#include "formats/coreai/rules.h"
#include "formats/coreai/write/writer.h"
#include "io/output.h"

namespace transom::coreai {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtensions[] = {".aimodel"};

/// The variants of an entry point can also be asked for by their own names.
EntryPoint chosen_entry(const Package& package, const std::vector<EntryPoint>& entries, const ModelFile& file,
                        const std::string& name) {
  if (const Function* function = package.asset.find(name); function != nullptr && !function->is_private)
    return {name, {function}};
  return entries[function_position(file.functions, name)];
}

ModelFile read_file(const StoredModel& stored, const InputRequests& requests, const NamedTensors& /*samples*/) {
  const auto package = std::make_shared<const Package>(read_package(stored));
  const std::vector<EntryPoint> entries = entry_points(*package);
  ModelFile file{.violations = check_rules(package->asset), .metadata = package->metadata};
  for (const EntryPoint& entry : entries) file.functions.push_back(entry.name);
  const EntryPoint entry = chosen_entry(*package, entries, file, requests.function);
  file.device_program = [package, entry] { return device_program(package->asset, *entry.variants[0]); };
  file.program = read(*package, entry, requests);
  file.read_for_shapes =
      at_fixed_shapes([package, entry](const InputRequests& fixed) { return read(*package, entry, fixed); });
  return file;
}

void check_options(const ConvertOptions& options) {
  check(!options.opset, "an opset only applies to ONNX");
  check(!options.ios, "a deployment target only applies to Core ML; a Core AI model is for OS 27 and later");
}

Written write_file(const ModuleToWrite& module, const fs::path& path) {
  Translation translation = translate(module);
  translation.package.metadata.insert(module.metadata.begin(), module.metadata.end());
  write_package(translation.package, path, module.original);
  Written written{.target = "Core AI for OS 27" + precision_suffix(module.precision), .warnings = translation.warnings};
  for (const EntryPoint& entry : entry_points(translation.package))
    written.device_programs.emplace_back(entry.name, device_program(translation.package.asset, *entry.variants[0]));
  return written;
}

bool copy_package(const ModelSource& source, const fs::path& path) {
  if (source.package) source.package->copy_to(path);
  return source.package.has_value();
}

const Writer kWriter{
    .title = "Core AI",
    .key = "coreai",
    .interface = {.images = InterfaceTraits::Images::color_bytes,
                  .has_enumerated_shapes = true,
                  .states = InterfaceTraits::States::any_type,
                  .has_functions = true,
                  .has_units = true},
    .usual_precision = Precision::fp16,
    .check_options = check_options,
    .write = write_file,
    .blockers = blockers,
    .copy = copy_package,
    .keeps_compressed_weights = true,
};

}  // namespace

const Format kFormat{
    .name = "Core AI",
    .op_set = "coreai",
    .extensions = kExtensions,
    .detect = [](const StoredModel& model) { return bytecode::looks_like_bytecode(model.file); },
    .read = read_file,
    .ops = [] { return SupportedOps{supported_ops()}; },
    .manifest = kProgramFile,
    .open_package = program_in,
    .expect_intact = expect_right_hash,
    .has_device_rules = true,
    .writer = &kWriter,
};

}  // namespace transom::coreai
