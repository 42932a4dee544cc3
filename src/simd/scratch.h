#pragma once

#include <cstddef>
#include <cstdint>

namespace transom::kernels {

namespace detail {
std::byte* push_scratch(size_t bytes);
void pop_scratch();
}  // namespace detail

/// Uninitialized elements for the length of a scope. Each thread keeps a stack of buffers, which only grow, so a
/// kernel that has run before allocates nothing.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(reinterpret_cast<T*>(detail::push_scratch(count * sizeof(T)))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { detail::pop_scratch(); }

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  T* data_;
};

}  // namespace transom::kernels
