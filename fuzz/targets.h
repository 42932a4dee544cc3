#pragma once

#include <filesystem>
#include <string_view>

namespace transom::fuzz {

/// Gives `input` to one of Transom's parsers, and runs the resulting model if that is cheap. It may write in `scratch`,
/// an empty folder. An `Error` is a refusal; any other exception, a crash or a hang is a fault.
using Target = void (*)(std::string_view input, const std::filesystem::path& scratch);

/// One of containers, pictures, torchscript, pt2, onnx, mlprogram, neuralnetwork and text.
Target find_target(std::string_view name);

}  // namespace transom::fuzz
