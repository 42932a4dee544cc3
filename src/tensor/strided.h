#pragma once

#include <array>
#include <initializer_list>

#include "support/function_ref.h"
#include "tensor/tensor.h"

namespace transom {

/// Where the elements of an array lie in a buffer, counted in elements.
struct Layout {
  int64_t offset = 0;
  Ints strides;

  static Layout contiguous(const Ints& shape) { return {0, contiguous_strides(shape)}; }
  /// Reads a contiguous array of `shape` as if it had `rank` axes, repeating it along its axes of size 1.
  static Layout broadcast(const Ints& shape, size_t rank);
};

/// `length` consecutive indices along the innermost axis, as they lie in each of up to four layouts.
struct Run {
  int64_t length;
  std::array<int64_t, 4> start;
  std::array<int64_t, 4> step;
};

/// Visits every index of `shape` once, in parallel, in runs that are as long as the layouts allow.
void for_each_run(const Ints& shape, std::initializer_list<Layout> layouts, FunctionRef<void(const Run&)> visit);

void copy_strided(const Ints& shape, const Tensor& from, const Layout& source, Tensor& to, const Layout& target);

/// A contiguous copy of the elements that `source` picks from `from`.
Tensor gather_strided(const Tensor& from, const Ints& shape, const Layout& source);

}  // namespace transom
