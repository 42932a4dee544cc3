#pragma once

#include <map>
#include <optional>

#include "base/json.h"
#include "formats/torch/storage.h"

namespace transom::torch {

/// The parts of a `.pt2` archive.
class Pt2File {
 public:
  /// Fails, saying what the archive holds instead, if it is not an exported program.
  explicit Pt2File(Bytes bytes);

  const Json& program() const { return program_; }
  /// A parameter, buffer or constant.
  Tensor weight(std::string_view name);
  /// Equal for weights that share a storage.
  std::string storage_name(std::string_view name) const;
  Layout layout(std::string_view name) const;
  bool requires_gradient(std::string_view name) const;
  /// The example inputs, flattened. Empty if there are none, or they hold what is not plain data.
  Tensors samples() const;

 private:
  struct Entry {
    std::string folder;
    Json description;
  };
  const Entry& entry(std::string_view name) const;

  Archive archive_;
  std::string name_;
  Json program_;
  std::map<std::string, Entry, std::less<>> weights_;
  std::map<std::string, Bytes> storages_;
};

/// From the number that a `.pt2` file has for it.
DType pt2_dtype(const Json& code);

}  // namespace transom::torch
