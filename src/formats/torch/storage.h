#pragma once

#include "base/bytes.h"
#include "base/strided.h"
#include "base/zip.h"

namespace transom::torch {

/// A PyTorch zip archive, whose entries all lie under one folder that is named after the original file.
class Archive {
 public:
  explicit Archive(Bytes bytes);

  /// Names are relative to the top folder.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const { return zip_.contains(folder_ + std::string(name)); }
  Bytes read(std::string_view name) const { return zip_.read(folder_ + std::string(name)); }

 private:
  ZipReader zip_;
  std::string folder_;
};

/// The tensor that `layout` picks from a storage. It stays in place if it is contiguous, and is copied otherwise.
Tensor tensor_in_storage(const Bytes& storage, DType dtype, const Ints& shape, const Layout& layout);

}  // namespace transom::torch
