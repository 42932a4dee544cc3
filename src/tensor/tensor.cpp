#include "tensor/tensor.h"

#include <algorithm>
#include <new>
#include <utility>

#include "support/checked.h"
#include "support/text.h"
#include "tensor/deferred.h"
#include "tensor/memory.h"

namespace transom {
namespace {

constexpr std::align_val_t kAlignment{64};

bool is_aligned(const void* data, DType dtype) {
  return reinterpret_cast<uintptr_t>(data) % byte_width(real_dtype(dtype)) == 0;
}

}  // namespace

Tensor::Tensor(DType dtype, Ints shape) : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  void* memory = ::operator new(allocatable_bytes(dtype, shape_), kAlignment);
  owner_ = std::shared_ptr<void>(memory, [](void* allocated) { ::operator delete(allocated, kAlignment); });
  data_ = memory;
}

Tensor::Tensor(DType dtype, Ints shape, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(data), owner_(std::move(owner)) {
  if (data != nullptr && is_aligned(data, dtype)) return;
  Tensor aligned(dtype_, shape_);
  std::copy_n(static_cast<const std::byte*>(data), byte_size(), aligned.mutable_data());
  *this = std::move(aligned);
}

size_t Tensor::byte_size() const { return static_cast<size_t>(size_) * byte_width(dtype_); }

Tensor Tensor::reshaped(Ints shape) const {
  if (element_count(shape) != size_) fail("cannot reshape [{}] to [{}]", join(shape_), join(shape));
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

int64_t element_count(std::span<const int64_t> sizes) {
  // Zeros are left out of the product so that the strides of an empty tensor cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    check(size >= 0, "a tensor has the negative size {}", size);
    empty = empty || size == 0;
    count = checked_mul(count, std::max<int64_t>(size, 1));
  }
  return empty ? 0 : count;
}

Ints contiguous_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Tensor tensor_from_bytes(DType dtype, Ints shape, std::string_view bytes, std::shared_ptr<const void> owner) {
  const int64_t needed = checked_mul(element_count(shape), static_cast<int64_t>(byte_width(dtype)));
  if (std::cmp_not_equal(needed, bytes.size())) {
    fail("a {} tensor of [{}] needs {} bytes, but has {}, so the file is truncated or damaged; {}", dtype, join(shape),
         needed, bytes.size(), kFetchAgain);
  }
  if (owner && bytes.size() >= kSmallestDeferredBytes && !is_aligned(bytes.data(), dtype))
    return deferred_copy(dtype, std::move(shape), bytes.data(), std::move(owner));
  return {dtype, std::move(shape), bytes.data(), std::move(owner)};
}

std::string_view bytes_of(const Tensor& tensor) { return {tensor.data<char>(), tensor.byte_size()}; }

AxisSplit::AxisSplit(const Ints& shape, int64_t first, int64_t last)
    : outer(element_count(std::span(shape).first(first))),
      length(element_count(std::span(shape).subspan(first, last - first + 1))),
      inner(element_count(std::span(shape).subspan(last + 1))) {}

}  // namespace transom
