#pragma once

#include <filesystem>

#include "io/folder.h"
#include "io/proto.h"

namespace transom::onnx {

/// Reads the tensors of one model, from the file itself or from files beside it.
class TensorSource {
 public:
  TensorSource(Bytes file, Folder folder) : file_(std::move(file)), folder_(std::move(folder)) {}

  /// Integers of less than a byte come back with a byte each.
  Tensor read(const ProtoReader& proto);
  /// Makes a SparseTensorProto dense.
  Tensor read_sparse(const ProtoReader& proto);
  Bytes external_bytes(const ProtoReader& proto);

 private:
  Tensor read_as(const ProtoReader& proto, DType dtype, const Ints& shape);

  Bytes file_;
  Folder folder_;
  uint64_t densified_bytes_ = 0;
};

/// In bytes. A smaller tensor stays in the model even if it has a data file.
constexpr size_t kSmallestExternal = 1024;

std::string external_data_name(const std::filesystem::path& model);

/// A TensorProto. If there is a data file, called `data_name`, the elements of all but small tensors go there.
/// Bytes become int4 or uint4 if `bits` is 4.
ProtoWriter encode_tensor(std::string_view name, const Tensor& value, OutputFile* data, std::string_view data_name,
                          int bits = 8);

/// Appends a tensor to the data file `name`, and returns the entries of a TensorProto that point at it.
ProtoWriter store_externally(const Tensor& value, OutputFile& file, std::string_view name);

}  // namespace transom::onnx
