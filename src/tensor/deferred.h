#pragma once

#include "support/function_ref.h"
#include "tensor/tensor.h"

// A deferred tensor holds a recipe: stored bytes, and what is to be done to them. It is an ordinary tensor to all code,
// since `data` computes and keeps its elements. But `elements_of` computes only those that are asked for, so a weight
// can be narrowed, scaled or transposed on its way into a file, and is never whole in memory.
namespace transom {

/// Deferring a smaller tensor is not worth it.
constexpr size_t kSmallestDeferredBytes = 1 << 12;

/// For bytes that cannot be used in place, because they are not aligned.
Tensor deferred_copy(DType dtype, Ints shape, const void* bytes, std::shared_ptr<const void> owner);
Tensor deferred_cast(const Tensor& x, DType dtype);
/// Cuts `x` into equal runs, and multiplies each by its own one of `gains`. Both are float32.
Tensor deferred_scaling(const Tensor& x, const Tensor& gains);
Tensor deferred_transpose(const Tensor& matrix);

/// The same for tensors that share their elements. Nothing is computed for it.
const void* identity_of(const Tensor& x);

/// Consecutive elements of any tensor, as a vector. Its source counts as streamed: see `note_streamed`.
Tensor elements_of(const Tensor& x, int64_t begin, int64_t count);
/// The fewest elements that `elements_of` gives at full speed.
int64_t grain_of(const Tensor& x);

/// Visits all elements in pieces, in parallel, and in whatever order is the cheapest.
void for_each_piece(const Tensor& x, FunctionRef<void(const Tensor&)> visit);

}  // namespace transom
