#pragma once

#include "tensor/tensor.h"

namespace transom {

/// The bytes of such a tensor. More than the machine has is an error.
int64_t allocatable_bytes(DType dtype, const Ints& shape);

/// Uninitialized memory that starts on a cache line, in large pages where it is large and the system has them.
std::shared_ptr<std::byte> allocate_working_memory(size_t bytes);

/// Returns to the system what the C library's allocator keeps for later, if it is one that keeps much.
void release_free_memory();

/// The same memory, marked as free to change for whoever is the only one to hold the result.
std::shared_ptr<std::byte> as_writable(std::shared_ptr<std::byte> memory);
/// Whether the tensor lies in such memory, and has no copy.
bool is_exclusive(const Tensor& x);

}  // namespace transom
