#include "formats/format.h"

#include "formats/coreai/format.h"
#include "formats/coreml/formats.h"
#include "formats/onnx/format.h"
#include "formats/torch/formats.h"

namespace transom {

std::span<const Format* const> all_formats() {
  static constexpr const Format* kFormats[] = {
      &torch::kTorchScript,    &torch::kExportedProgram, &coreml::kMlProgram,
      &coreml::kNeuralNetwork, &coreai::kFormat,         &onnx::kFormat,
  };
  return kFormats;
}

ShapeReader at_fixed_shapes(std::function<Program(const InputRequests&)> read) {
  return [read = std::move(read)](const std::vector<Ints>& shapes) -> std::optional<Program> {
    InputRequests requests;
    for (const Ints& shape : shapes)
      requests.inputs.push_back({.shape = std::vector<AxisSpec>(shape.begin(), shape.end())});
    try {
      return read(requests);
    } catch (const Error&) {
      return std::nullopt;
    }
  };
}

const Format& format_to_write(const std::filesystem::path& path) {
  std::vector<std::string_view> known;
  for (const Format* format : all_formats()) {
    if (format->writer == nullptr) continue;
    if (without_trailing_slash(path).extension() == format->extensions[0]) return *format;
    known.push_back(format->extensions[0]);
  }
  fail("{}: the output's name must end in {} or {}", path.string(), join(std::span(known).first(known.size() - 1)),
       known.back());
}

}  // namespace transom
