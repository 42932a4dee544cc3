#pragma once

#include <filesystem>
#include <optional>

#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"

namespace transom::onnx {

/// The kinds of message through which a tensor can be reached.
enum class Message : uint8_t { model, training_info, graph, function, node, attribute, sparse_tensor, tensor };

/// Carries the parts of a model to another path. External data is gathered in one file that is named after it.
class Relocation {
 public:
  Relocation(const StoredModel& from, std::filesystem::path to);
  /// Leaves the external data as it is, and only calls its file `data_name`.
  void rename_data(std::string_view data_name) { data_name_ = data_name; }

  const Bytes& file() const { return file_; }
  Tensor read(const ProtoReader& proto);
  /// The bytes of the model's file, and of the external data that was read or carried.
  uint64_t bytes_seen() const;

  /// Adds a message of the source to `outer`, and returns whether it had to change.
  bool carry(const ProtoReader& proto, Message kind, ProtoWriter& outer, uint32_t field, int depth = 0);
  /// Nothing if the message holds no external data.
  std::optional<ProtoWriter> rewritten(const ProtoReader& proto, Message kind, int depth = 0);
  /// Adds to the new data file, and returns the entries of a TensorProto that point there.
  ProtoWriter store(const Tensor& value);
  void write(const ProtoWriter& model);
  /// Writes the source, changed only in where its external data is.
  void write_whole();

 private:
  Bytes external_bytes(const ProtoReader& proto);

  Bytes file_;
  TensorSource source_;
  std::filesystem::path to_;
  std::optional<OutputFile> data_;
  std::optional<std::string> data_name_;
  /// By where they are mapped.
  std::map<const char*, uint64_t> external_sizes_;
};

inline bool is_external(const ProtoReader& proto) { return proto.integer(tensor::kDataLocation) == tensor::kExternal; }

}  // namespace transom::onnx
