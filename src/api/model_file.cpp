#include "api/model_file.h"

#include "base/error.h"
#include "base/staged_output.h"
#include "base/text.h"
#include "base/zip.h"
#include "formats/coreml/container.h"
#include "formats/coreml/mil/reader.h"
#include "formats/coreml/reader.h"
#include "formats/onnx/reader.h"
#include "formats/torch/aten/table.h"
#include "formats/torch/pt2/reader.h"
#include "formats/torch/script/reader.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

ModelFile read_onnx(const Bytes& file, const fs::path& folder, const InputRequests& requests) {
  const auto read_for_shapes = [=](const std::vector<Ints>& shapes) {
    return onnx::read_for_shapes(file, folder, shapes);
  };
  return {Format::onnx, onnx::read(file, folder, requests), {}, read_for_shapes};
}

ModelFile read_coreml(const fs::path& path, const InputRequests& requests) {
  coreml::Contents contents = coreml::read(path, requests);
  return {contents.is_program ? Format::coreml : Format::neural_network, std::move(contents.program),
          contents.violations, contents.read_for_shapes};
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
  check(fs::exists(path), "there is no such file");
  if (fs::is_directory(path)) return read_coreml(path, requests);
  return read_model(Bytes::map(path), path, requests, samples);
}

ModelFile read_model(const Bytes& file, const fs::path& path, const InputRequests& requests,
                     const NamedTensors& samples) {
  check(file.size() > 0, "the file is empty");
  if (torch::is_script(file)) return {Format::torchscript, torch::read_script(file, requests, samples)};
  if (ZipReader::looks_like_zip(file)) return {Format::torch, torch::read_pt2(file, requests)};
  if (onnx::looks_like_onnx(file)) return read_onnx(file, fs::absolute(path).parent_path(), requests);
  if (coreml::looks_like_model(file)) return read_coreml(path, requests);
  check(!file.view().starts_with("version https://git-lfs"),
        "this is a Git LFS pointer and not the model; run `git lfs pull`");
  fail(
      "this is not a model that Transom reads: a .pt2 from torch.export.save, TorchScript from torch.jit.save, an ONNX "
      "file, an .mlpackage or an .mlmodel");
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

ModelFile open_model(const fs::path& path, const InputRequests& requests, const NamedTensors& samples) {
  ModelFile file{};
  in_file(path, [&] { file = read_model(path, requests, samples); });
  return file;
}

std::optional<Bytes> map_if_torchscript(const fs::path& path) {
  std::optional<Bytes> contents;
  in_file(path, [&] {
    if (!fs::is_regular_file(path)) return;
    if (const Bytes file = Bytes::map(path); torch::is_script(file)) contents = file;
  });
  return contents;
}

OpFamilies torch_op_families() { return torch::supported_ops_by_family(); }

std::vector<std::string> supported_ops(Format format) {
  return format == Format::torch  ? torch::supported_ops()
         : format == Format::onnx ? onnx::supported_ops()
                                  : coreml::mil::supported_ops();
}

}  // namespace transom
