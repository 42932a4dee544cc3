#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "io/folder.h"

namespace transom {

/// `coreml` is an ML Program.
enum class Format : uint8_t { torch, onnx, coreml, neural_network, torchscript };

inline bool is_coreml(Format format) { return format == Format::coreml || format == Format::neural_network; }

/// A model that was found and recognized, and is yet to be read.
struct ModelSource {
  std::filesystem::path path;
  Format format;
  StoredModel stored;
  /// The whole of an `.mlpackage`.
  std::optional<Folder> package;
  /// `path` as the user spelled it, for messages.
  std::filesystem::path given_path;
};

/// Tells the format from the content, also inside a zip archive. If it is no model, the error says what it is.
ModelSource find_model(const std::filesystem::path& path);

}  // namespace transom
