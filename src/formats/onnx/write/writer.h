#pragma once

#include <filesystem>

#include "export/module.h"
#include "io/folder.h"
#include "io/proto.h"
#include "ir/program.h"
#include "transom/options.h"

namespace transom::onnx {

struct WriteOptions {
  int opset = 18;
  std::optional<Precision> precision;
  PipelineHooks hooks;
  /// With more bytes of weights than this, they go to a second file: a protobuf message ends at 2 GB.
  uint64_t most_embedded_bytes = (uint64_t{1} << 31) - (uint64_t{1} << 26);
  /// Kept in the model's training information, which runtimes pass over.
  NamedTensors training_state;
  Metadata metadata;
  /// Further fields of the model, such as its documentation.
  ProtoWriter description;
};

/// What keeps the model out of the default opset, one line each.
std::vector<std::string> blockers(const Program& source);

/// A model in the ops of an opset.
struct Translation {
  Program program;
  /// Empty if all sizes are fixed.
  std::string size_record;
  std::vector<std::string> warnings;
};

Translation translate(const Program& source, const WriteOptions& options);
/// Writes `path`, and for a large model `path` + ".data".
void write(const Translation& translation, const std::filesystem::path& path, const WriteOptions& options);
/// Does both, and returns the warnings.
std::vector<std::string> write(const Program& source, const std::filesystem::path& path, const WriteOptions& options);

/// Copies a model. Its external data, if any, is gathered in one file that is named after the copy.
void copy(const StoredModel& from, const std::filesystem::path& to);
/// Copies a model whose external data is in one file, so that it looks for that file under another name.
void repoint(const std::filesystem::path& from, std::string_view data_name, const std::filesystem::path& to);

}  // namespace transom::onnx
