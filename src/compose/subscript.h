#pragma once

#include "ir/builder.h"

namespace transom::compose {

/// A NumPy subscript, with an entry for each axis in every list. An empty list of strides or masks has the defaults.
struct Subscript {
  Shape begin;
  Shape end;
  Ints strides;
  Ints from_start;
  Ints to_end;
  /// Where this is set, the axis is indexed at `begin` and dropped.
  Ints squeezed;
};
Value sliced(Builder& b, Value x, Subscript subscript);
Value with_slice_replaced(Builder& b, Value x, Subscript subscript, Value update);

/// A position that may count from the end of an axis of `size`.
Dim from_either_end(const Dim& position, const Dim& size);

}  // namespace transom::compose
