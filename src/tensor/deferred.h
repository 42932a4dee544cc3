#pragma once

#include <variant>

#include "support/function_ref.h"
#include "tensor/tensor.h"

// A deferred tensor holds a recipe: stored elements, and what is to be done to them. It is an ordinary tensor to all
// code, since `data` computes and keeps its elements. But `elements_of` computes only those that are asked for, and
// `lease` keeps them only while they are used. So a weight can be decoded, narrowed, scaled or transposed on its way
// into a file or a kernel, and a model is never whole in memory.
namespace transom {

/// Deferring a smaller tensor is not worth it.
constexpr size_t kSmallestDeferredBytes = 1 << 12;

/// Gives the elements of a tensor that is stored in a compressed form.
class Decoder {
 public:
  virtual ~Decoder() = default;
  /// Consecutive elements in row-major order, as a vector. It may be called from several threads at once.
  virtual Tensor elements(int64_t begin, int64_t count) const = 0;
  /// The same elements as a matrix of `shape`, transposed. Null if the form cannot hold that.
  virtual std::shared_ptr<const Decoder> transposed(const Ints& shape) const = 0;
};

/// For bytes that cannot be used in place, because they are not aligned.
Tensor deferred_copy(DType dtype, Ints shape, const void* bytes, std::shared_ptr<const void> owner);
Tensor deferred_decoding(DType dtype, Ints shape, std::shared_ptr<const Decoder> decoder);
Tensor deferred_cast(const Tensor& x, DType dtype);
/// Cuts `x` into equal runs, and multiplies each by its own one of `gains`. Both are float32.
Tensor deferred_scaling(const Tensor& x, const Tensor& gains);
Tensor deferred_transpose(const Tensor& matrix);

struct Scaling {
  Tensor gains;
  int64_t run_length;

  bool operator==(const Scaling& other) const {
    return run_length == other.run_length && bytes_of(gains) == bytes_of(other.gains);
  }
};

/// How a tensor comes from stored elements. One that is not deferred comes from itself.
struct Derivation {
  /// The address of the stored elements, or of their first decoder.
  const void* origin;
  DType stored_dtype;
  /// If not zero, they were taken as a matrix of so many rows, and transposed.
  int64_t transposed_rows = 0;
  /// Of the elements after any transposition. Null for plain ones.
  std::shared_ptr<const Decoder> decoder;
  /// The casts and scalings that follow.
  std::vector<std::variant<DType, Scaling>> steps;
};

Derivation derivation_of(const Tensor& x);

/// What keeps its elements, or its recipe, alive.
const std::shared_ptr<const void>& owner_of(const Tensor& x);

/// Whether its elements have yet to be computed.
bool is_deferred(const Tensor& x);

/// The same for tensors that share their elements. Nothing is computed for it.
const void* identity_of(const Tensor& x);

/// `x` with its elements in memory, which is given back when the last copy of the result is gone.
Tensor lease(const Tensor& x);

/// Consecutive elements of any tensor, as a vector. Its source counts as streamed: see `note_streamed`.
Tensor elements_of(const Tensor& x, int64_t begin, int64_t count);
/// The fewest elements that `elements_of` gives at full speed.
int64_t grain_of(const Tensor& x);

/// Visits all elements in pieces, in parallel, and in whatever order is the cheapest.
void for_each_piece(const Tensor& x, FunctionRef<void(const Tensor&)> visit);

}  // namespace transom
