#pragma once

#include <unordered_map>

#include "tensor/tensor.h"

namespace transom {

/// The weights of a file being written, each once, however many functions or ops have it. Those with equal elements
/// count as one, whatever their shapes. No deferred tensor is computed whole for that.
class WeightTable {
 public:
  /// Returns its position among `tensors`.
  size_t add(const Tensor& weight);
  const Tensors& tensors() const { return tensors_; }

 private:
  Tensors tensors_;
  /// By a hash of the type, the length and the first elements.
  std::unordered_multimap<size_t, size_t> positions_;
};

}  // namespace transom
