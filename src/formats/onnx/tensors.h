#pragma once

#include <filesystem>
#include <map>

#include "base/bytes.h"
#include "base/proto.h"

namespace transom::onnx {

/// Reads the tensors of one model, from the file itself or from files beside it.
class TensorSource {
 public:
  TensorSource(Bytes file, std::filesystem::path folder) : file_(std::move(file)), folder_(std::move(folder)) {}

  Tensor read(const ProtoReader& proto);

 private:
  Bytes external_bytes(const ProtoReader& proto);

  Bytes file_;
  std::filesystem::path folder_;
  std::map<std::string, Bytes, std::less<>> external_files_;
};

std::string external_data_name(const std::filesystem::path& model);

/// Appends a tensor to the data file `name`, and returns the entries of a TensorProto that point at it.
ProtoWriter store_externally(const Tensor& value, OutputFile& file, std::string_view name);

}  // namespace transom::onnx
