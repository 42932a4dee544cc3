#pragma once

#include "io/folder.h"
#include "io/zip.h"
#include "tensor/strided.h"

namespace transom::torch {

/// Whether a file of this name shows that its folder is the top of a PyTorch archive.
bool marks_archive(std::string_view file_name);
/// The top folder of the PyTorch archive that `zip` is, if it is one.
std::optional<std::string> top_folder(const ZipReader& zip);

/// A PyTorch zip archive, whose entries all lie under one folder that is named after the original file.
/// Every entry's checksum is checked when it is opened.
class Archive {
 public:
  explicit Archive(const Bytes& bytes);

  /// Names are relative to the top folder.
  std::vector<std::string> names() const { return files_.names(); }
  bool contains(std::string_view name) const { return files_.contains(name); }
  Bytes read(std::string_view name) const { return files_.read(name); }
  /// `tensor_in_storage`, with a limit on what all calls together make of few bytes.
  Tensor read_tensor(std::string_view name, DType dtype, const Ints& shape, const Layout& layout) const;

 private:
  Folder files_;
  uint64_t most_copied_;
  mutable uint64_t copied_ = 0;
};

/// The tensor that `layout` picks from a storage. It stays in place if it is contiguous, and is copied otherwise.
Tensor tensor_in_storage(const Bytes& storage, DType dtype, const Ints& shape, const Layout& layout);

}  // namespace transom::torch
