#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "formats/torch/storage.h"
#include "io/json.h"

namespace transom::torch {

/// The parts of a `.pt2` archive, in any of its layouts: a flat one up to PyTorch 2.7, folders with pickled weights in
/// 2.8, and folders with raw weights since.
class Pt2File {
 public:
  /// Fails, saying what the archive holds instead, if it is not an exported program.
  explicit Pt2File(const Bytes& bytes);

  const Json& program() const { return program_; }
  /// A parameter, buffer or constant.
  Tensor weight(std::string_view name);
  /// Equal for weights that share a storage.
  std::string storage_name(std::string_view name) const;
  Layout layout(std::string_view name) const;
  bool requires_gradient(std::string_view name) const;
  /// The example inputs, flattened. Empty if there are none, or they hold what is not plain data.
  Tensors samples() const;
  /// A file that was added under `extra/`.
  std::optional<Bytes> extra(std::string_view name) const;
  /// Takes all weights but the `own` ones from another archive. Both then give the same tensor for each.
  void share_weights_of(const Pt2File& other, const std::set<std::string>& own);

 private:
  struct Entry {
    /// Equal for weights that share a storage.
    std::string storage;
    std::function<Tensor()> read;
    Layout layout;
    bool requires_gradient = false;
    /// Once it is read, so that a weight that has to be copied is copied once.
    std::shared_ptr<std::optional<Tensor>> tensor = std::make_shared<std::optional<Tensor>>();
  };
  const Entry& entry(std::string_view name) const;
  void list_raw_weights(const std::string& folder, const std::string& index);
  void list_pickled_weights(const std::string& file);

  std::shared_ptr<const Archive> archive_;
  /// Empty in the flat layout.
  std::string name_;
  Json program_;
  std::map<std::string, Entry, std::less<>> weights_;
};

/// From the number that a `.pt2` file has for it.
DType pt2_dtype(const Json& code);

}  // namespace transom::torch
