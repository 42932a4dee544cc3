#pragma once

#include "tensor/tensor.h"

namespace transom {

/// The contents of a file, of which the tensors are held by reference.
class FileParts {
 public:
  void append(std::string_view bytes) { loose_ += bytes; }
  void append(const Tensor& tensor);
  /// Adds zeros up to the next multiple of `alignment`.
  void align(uint64_t alignment) { loose_.append((alignment - size() % alignment) % alignment, '\0'); }
  uint64_t size() const { return parts_size_ + loose_.size(); }

  /// Writes the parts from `position` on, and returns 0, or the `errno` of a failure. Deferred tensors are computed in
  /// pieces, by some threads while another writes.
  int write(int descriptor, uint64_t position) &&;

 private:
  struct Part {
    uint64_t offset;
    Tensor contents;
  };

  void close_loose();
  std::vector<Part>::const_iterator part_at(uint64_t offset) const;
  int write_range(int descriptor, uint64_t position, uint64_t begin, uint64_t end) const;

  std::vector<Part> parts_;
  uint64_t parts_size_ = 0;
  /// What follows the last part.
  std::string loose_;
};

}  // namespace transom
