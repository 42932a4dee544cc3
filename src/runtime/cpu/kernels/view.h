#pragma once

#include <optional>

#include "simd/moves.h"
#include "tensor/tensor.h"

// The kernels in this folder are set up once for fixed sizes, and then run without allocating. They compute in float32,
// on arrays of any strides.
namespace transom::kernels::fast {

/// An element of a buffer. Buffers are numbered, and only get their addresses for a run.
struct Place {
  int buffer = -1;
  DType dtype = DType::f32;
  int64_t offset = 0;

  bool operator==(const Place&) const = default;
};

/// The address of each buffer.
class Memory {
 public:
  explicit Memory(std::span<std::byte* const> buffers) : buffers_(buffers) {}

  /// The same, but for one buffer.
  Memory with(int buffer, std::byte* address) const {
    Memory memory(buffers_);
    memory.moved_ = buffer;
    memory.moved_to_ = address;
    return memory;
  }

  float* floats(const Place& place) const { return reinterpret_cast<float*>(start_of(place)) + place.offset; }
  std::byte* bytes(const Place& place) const {
    return start_of(place) + place.offset * static_cast<int64_t>(byte_width(place.dtype));
  }
  simd::Elements elements(const Place& place) const {
    return simd::Elements{start_of(place), place.dtype} + place.offset;
  }

 private:
  std::byte* start_of(const Place& place) const { return place.buffer == moved_ ? moved_to_ : buffers_[place.buffer]; }

  std::span<std::byte* const> buffers_;
  int moved_ = -1;
  std::byte* moved_to_ = nullptr;
};

/// Turns a position in row-major order into an offset, with as few loops as the strides allow.
class Walk {
 public:
  struct Loop {
    int64_t size;
    int64_t stride;
    bool operator==(const Loop&) const = default;
  };

  Walk() : loops_{{1, 1}} {}
  Walk(const Ints& shape, const Ints& strides);

  int64_t size() const { return size_; }
  const Loop& innermost() const { return loops_[0]; }
  /// Whether each position is its own offset.
  bool is_dense() const { return loops_.size() == 1 && loops_[0].stride == 1; }
  /// After how many positions the offsets repeat.
  int64_t period() const { return loops_.back().stride == 0 ? size_ / loops_.back().size : size_; }

  /// How many runs of the innermost loop, from that of `position` on, start at neighbouring offsets.
  int64_t adjacent_runs(int64_t position) const {
    return loops_.size() > 1 && loops_[1].stride == 1 ? loops_[1].size - position / loops_[0].size % loops_[1].size : 1;
  }

  int64_t offset(int64_t position) const {
    int64_t sum = 0;
    for (size_t i = 0; i + 1 < loops_.size(); position /= loops_[i++].size)
      sum += position % loops_[i].size * loops_[i].stride;
    return sum + position * loops_.back().stride;
  }

  /// Calls `visit` with the offsets of `count` positions from `first` on.
  template <class Visitor>
  void for_each(int64_t first, int64_t count, const Visitor& visit) const {
    const auto [size, stride] = loops_[0];
    for (int64_t run = size - first % size; count > 0; first += run, count -= run, run = size) {
      const int64_t start = offset(first);
      for (int64_t i = 0; i < std::min(run, count); ++i) visit(start + i * stride);
    }
  }

  bool operator==(const Walk&) const = default;

 private:
  std::vector<Loop> loops_;  ///< from the innermost outward
  int64_t size_ = 1;
};

/// An array in a buffer, which is not empty. Deriving one view from another moves no element.
struct View : Place {
  Ints shape;
  Ints strides;

  /// Without gaps from the start of a buffer, with the axes in `order` from the outermost in.
  static View dense(int buffer, DType dtype, Ints shape, const Ints& order);

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return element_count(shape); }
  Walk walk() const { return {shape, strides}; }
  bool repeats() const;
  /// The axes from the greatest stride to the least. One that has no say, as its size is 1 or its stride 0, follows
  /// the axis before it.
  Ints order() const;

  View transposed(const Ints& perm) const;
  View swapped(int64_t a, int64_t b) const;
  View sliced(int64_t axis, int64_t begin, int64_t count, int64_t step = 1) const;
  /// The axes from `first` up to `end`, at position 0 of all others.
  View axes(int64_t first, int64_t end) const;
  /// May add leading axes.
  View broadcast_to(const Ints& sizes) const;
  /// Nothing if the elements would have to move.
  std::optional<View> reshaped(const Ints& sizes) const;
  /// An order like this view's own, in which a dense copy of it can be reshaped to `sizes`.
  Ints order_for_reshaping(const Ints& sizes) const;
};

/// 0, 1, ..., rank - 1
Ints row_major(int64_t rank);
/// `order` with `axis` as the innermost.
Ints with_innermost(Ints order, int64_t axis);

}  // namespace transom::kernels::fast
