#include "formats/model_file.h"

#include "support/error.h"
#include "io/foreign_files.h"
#include "io/staged_output.h"
#include "support/text.h"
#include "formats/coreml/program/read/reader.h"
#include "formats/coreml/reader.h"
#include "formats/onnx/read/reader.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/writer.h"
#include "formats/torch/aten/table.h"
#include "formats/torch/pt2/reader.h"
#include "formats/torch/script/reader.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

ModelFile read_onnx(const Bytes& file, const Folder& folder, const InputRequests& requests) {
  const auto read_for_shapes = [=](const std::vector<Ints>& shapes) {
    return onnx::read_for_shapes(file, folder, shapes);
  };
  return {Format::onnx, onnx::read(file, folder, requests), {}, read_for_shapes};
}

ModelFile read_coreml(const StoredModel& stored, const InputRequests& requests) {
  coreml::Contents contents = coreml::read(stored, requests);
  return {contents.is_program ? Format::coreml : Format::neural_network, std::move(contents.program),
          contents.violations, contents.read_for_shapes};
}

ModelFile read_in_format(const ModelSource& source, const InputRequests& requests, const NamedTensors& samples) {
  const auto& [file, folder] = source.stored;
  if (is_coreml(source.format)) return read_coreml(source.stored, requests);
  if (source.format == Format::onnx) return read_onnx(file, folder, requests);
  return {source.format, source.format == Format::torch ? torch::read_pt2(file, requests)
                                                        : torch::read_script(file, requests, samples)};
}

}  // namespace

std::string_view format_name(Format format) {
  constexpr std::string_view kNames[] = {"PyTorch exported program", "ONNX", "Core ML (ML Program)",
                                         "Core ML (NeuralNetwork)", "TorchScript"};
  return kNames[static_cast<size_t>(format)];
}

Format format_to_write(const fs::path& path) {
  const fs::path extension = without_trailing_slash(path).extension();
  if (extension == ".mlmodel") return Format::neural_network;
  check(extension == ".onnx" || extension == ".mlpackage",
        "{}: the output's name must end in .mlpackage, .mlmodel or .onnx", path.string());
  return extension == ".onnx" ? Format::onnx : Format::coreml;
}

ModelFile read_model(const fs::path& path, const InputRequests& requests, const NamedTensors& samples) {
  return read_model(find_model(path), requests, samples);
}

ModelFile read_model(const ModelSource& source, const InputRequests& requests, const NamedTensors& samples) {
  ModelFile file = read_in_format(source, requests, samples);
  // Neither Python nor a written file can hold a name that is not text.
  for (auto* names : {&file.program.signature.inputs, &file.program.signature.outputs}) {
    for (std::string& name : *names) name = is_text(name) ? name : printable(name);
  }
  return file;
}

void in_file(const fs::path& path, FunctionRef<void()> work) {
  try {
    work();
  } catch (const VerificationError&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", path.string());
  } catch (const std::logic_error& error) {
    fail("{}: the model is malformed ({})", path.string(), error.what());
  } catch (const std::exception& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void using_source(const fs::path& name, const ModelSource& source, FunctionRef<void()> work) {
  in_file(name, [&] {
    source.stored.expect_unchanged();
    try {
      work();
    } catch (const std::exception&) {
      source.stored.expect_unchanged();  // That would be the cause.
      throw;
    }
    source.stored.expect_unchanged();
  });
}

ModelFile open_model(const fs::path& path, const InputRequests& requests, const NamedTensors& samples) {
  ModelFile file{};
  in_file(path, [&] { file = read_model(path, requests, samples); });
  return file;
}

ModelSource open_source(const fs::path& path) {
  std::optional<ModelSource> source;
  in_file(path, [&] { source = find_model(path); });
  return *source;
}

void commit_model(StagedOutput& output, const ModelSource& source) {
  source.stored.expect_unchanged();
  const fs::path& destination = output.destination();
  std::error_code ignored;
  if (!fs::equivalent(source.path, destination, ignored)) {
    for (const std::string& name : {destination.filename().string(), onnx::external_data_name(destination)}) {
      const fs::path place = destination.parent_path() / name;
      check(!fs::exists(output.path().parent_path() / name, ignored) || !source.stored.folder.has_read(place),
            "{} is a part of {}, so it is not replaced; choose another name or folder for the output", name,
            source.path.filename().string());
    }
  }
  output.commit_with_companion(onnx::repoint);
}

OpFamilies torch_op_families() { return torch::supported_ops_by_family(); }

std::vector<std::string> supported_ops(Format format) {
  return format == Format::torch  ? torch::supported_ops()
         : format == Format::onnx ? onnx::supported_ops()
                                  : coreml::mil::supported_ops();
}

}  // namespace transom
