#pragma once

#include "formats/torch/aten/call.h"

// The kinds of view that PyTorch has, each with its way back to the base.
namespace transom::torch {

/// One size may be -1.
View reshape_view(Shape shape);
View permute_view(Ints perm);
View slice_view(int64_t axis, Span span, int64_t step = 1);
View select_view(int64_t axis, Dim index);
/// For an axis that has either one element or `size`, which only shows at run time.
Value expanded_if_single(Builder& b, Value x, int64_t axis, const Dim& size);
View expand_view(const Shape& from, Shape to);

/// Any view that only picks elements. Writing finds their places by applying `read` to the base's positions.
View picking_view(std::function<Value(Builder&, Value)> read, bool overlaps = false);

/// For ops such as `reshape` and `contiguous`, which share their operand's memory if its strides allow and copy
/// otherwise.
TensorRef view_or_copy(Call& call, View view);

/// An index that may count from the end of an axis of `size`.
Dim wrap_index(const Dim& index, const Dim& size);

}  // namespace transom::torch
