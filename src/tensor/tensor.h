#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "tensor/dtype.h"
#include "transom/tensor.h"

namespace transom {

using Ints = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

/// The product of `sizes`. A negative size or an overflow is an error.
int64_t element_count(std::span<const int64_t> sizes);
/// In elements, for row-major order.
Ints contiguous_strides(const Ints& shape);

/// Wraps bytes from a file, after checking that there are exactly as many as the shape needs.
Tensor tensor_from_bytes(DType dtype, Ints shape, std::string_view bytes, std::shared_ptr<const void> owner);
std::string_view bytes_of(const Tensor& tensor);

template <class T>
Tensor tensor_from(DType dtype, Ints shape, std::vector<T> elements) {
  auto owner = std::make_shared<const std::vector<T>>(std::move(elements));
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(T));
  return tensor_from_bytes(dtype, std::move(shape), bytes, owner);
}

/// Sizes of the axes before `first`, from `first` up to `last`, and after.
struct AxisSplit {
  AxisSplit(const Ints& shape, int64_t first, int64_t last);
  AxisSplit(const Ints& shape, int64_t axis) : AxisSplit(shape, axis, axis) {}

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace transom
