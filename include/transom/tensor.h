#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace transom {

enum class DType : uint8_t { boolean, u8, i8, i16, i32, i64, f16, bf16, f32, f64, c64, c128, u16, u32, u64 };

/// A dense row-major array. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates elements and leaves them uninitialized.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Borrows `data`, which `owner` keeps alive and nobody changes. Misaligned data is copied.
  Tensor(DType dtype, std::vector<int64_t> shape, const void* data, std::shared_ptr<const void> owner);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const;

  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_ != nullptr ? data_ : computed_data());
  }
  /// For filling a tensor that was just allocated.
  template <class T = std::byte>
  T* mutable_data() {
    return const_cast<T*>(data<T>());
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  // A weight that is derived from another has no data until it is asked for. Its owner is the recipe.
  friend class Recipe;
  [[gnu::cold]] const void* computed_data() const;

  DType dtype_ = DType::f32;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  const void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Where these are a model's inputs, one with an empty name goes by its position.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

}  // namespace transom
