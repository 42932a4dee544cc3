#include "reference/kernels/movement.h"

#include <algorithm>
#include <cstring>

#include "reference/kernels/padding.h"
#include "support/checked.h"
#include "support/parallel.h"
#include "tensor/cast.h"
#include "tensor/strided.h"

namespace transom::kernels {
namespace {

Layout window_layout(const Ints& whole, const Ints& part, const Ints& begin, const Ints& steps) {
  Layout layout = Layout::contiguous(whole);
  if (element_count(part) == 0) return layout;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const auto [low, high] =
        std::minmax({begin[axis], checked_add(begin[axis], checked_mul(part[axis] - 1, steps[axis]))});
    check(low >= 0 && high < whole[axis], "positions {} to {} are outside an axis of {}", low, high, whole[axis]);
    layout.offset += begin[axis] * layout.strides[axis];
    layout.strides[axis] *= part[axis] == 1 ? 1 : steps[axis];
  }
  return layout;
}

/// A `memcpy` whose usual small sizes compile to single moves.
void copy_block(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

void transpose(const Tensor& x, const Ints& perm, Tensor& out) {
  const Ints strides = contiguous_strides(x.shape());
  Layout source;
  for (const int64_t axis : perm) source.strides.push_back(strides[axis]);
  copy_strided(out.shape(), x, source, out, Layout::contiguous(out.shape()));
}

void expand(const Tensor& x, Tensor& out) {
  copy_strided(out.shape(), x, Layout::broadcast(x.shape(), out.rank()), out, Layout::contiguous(out.shape()));
}

void slice(const Tensor& x, const Ints& begin, const Ints& steps, Tensor& out) {
  const Layout source = window_layout(x.shape(), out.shape(), begin, steps);
  copy_strided(out.shape(), x, source, out, Layout::contiguous(out.shape()));
}

void paste(const Tensor& part, const Ints& begin, const Ints& steps, Tensor& out) {
  const Layout target = window_layout(out.shape(), part.shape(), begin, steps);
  copy_strided(part.shape(), part, Layout::contiguous(part.shape()), out, target);
}

void concat(std::span<const Tensor> parts, int64_t axis, Tensor& out) {
  Ints begin(out.rank(), 0);
  for (const Tensor& part : parts) {
    paste(part, begin, Ints(out.rank(), 1), out);
    begin[axis] += part.shape()[axis];
  }
}

void pad(const Tensor& x, PadMode mode, const Ints& before, double value, Tensor& out) {
  if (mode == PadMode::constant) expand(tensor_of(out.dtype(), {}, {value}), out);
  paste(x, before, Ints(x.rank(), 1), out);
  if (mode == PadMode::constant) return;

  // Margins are copied from within `out`, one axis after another, which fills the corners too.
  Ints filled = x.shape();
  Ints origin = before;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    filled[axis] = 1;
    for (int64_t at = 0; at < out.shape()[axis]; ++at) {
      if (at >= before[axis] && at < before[axis] + size) continue;
      check(size > 0, "cannot repeat the edge of an empty axis");
      origin[axis] = before[axis] + padding_source(mode, at - before[axis], size);
      const Layout source = window_layout(out.shape(), filled, origin, Ints(x.rank(), 1));
      origin[axis] = at;
      copy_strided(filled, out, source, out, window_layout(out.shape(), filled, origin, Ints(x.rank(), 1)));
    }
    filled[axis] = out.shape()[axis];
    origin[axis] = 0;
  }
}

void check_indices(const Tensor& indices, int64_t size) {
  for (const int64_t index : std::span(indices.data<int64_t>(), indices.size())) {
    check(index >= 0 && index < size, "the index {} is outside an axis of {}", index, size);
  }
}

void gather(const Tensor& x, const Tensor& indices, int64_t axis, Tensor& out) {
  const AxisSplit split(x.shape(), axis);
  check_indices(indices, split.length);
  const size_t block = split.inner * byte_width(x.dtype());
  const int64_t count = indices.size();
  parallel_for(split.outer, count * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer) {
      const std::byte* from = x.data() + outer * split.length * block;
      std::byte* to = out.mutable_data() + outer * count * block;
      for (int64_t i = 0; i < count; ++i) copy_block(to + i * block, from + indices.data<int64_t>()[i] * block, block);
    }
  });
}

void gather_along(const Tensor& x, const Tensor& indices, int64_t axis, Tensor& out) {
  check_indices(indices, x.shape()[axis]);
  Layout source = Layout::contiguous(x.shape());
  const int64_t stride = std::exchange(source.strides[axis], 0);
  const size_t width = byte_width(x.dtype());
  for_each_run(out.shape(), {source, Layout::contiguous(out.shape())}, [&](const Run& run) {
    // In locals, because a store of bytes could change anything else, for all that the compiler knows.
    const std::byte* from = x.data() + run.start[0] * width;
    std::byte* to = out.mutable_data() + run.start[1] * width;
    const size_t bytes = width;
    const size_t step = run.step[0] * bytes;
    const size_t pitch = stride * bytes;
    for (const int64_t index : std::span(indices.data<int64_t>() + run.start[1], run.length)) {
      copy_block(to, from + index * pitch, bytes);
      from += step;
      to += bytes;
    }
  });
}

Tensor nonzero(const Tensor& mask) {
  const Ints strides = contiguous_strides(mask.shape());
  Ints coordinates;
  int64_t count = 0;
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (mask.data<uint8_t>()[i] == 0) continue;
    ++count;
    for (int axis = 0; axis < mask.rank(); ++axis) coordinates.push_back(i / strides[axis] % mask.shape()[axis]);
  }
  return tensor_from(DType::i64, {count, mask.rank()}, std::move(coordinates));
}

}  // namespace transom::kernels
