#include "transforms/transposes.h"

#include <algorithm>

namespace transom {
namespace {

constexpr int64_t kUnit = -1;

/// A value as a permutation of another.
struct Permuted {
  Value source;
  /// For each axis, that of the source, or `kUnit` if its size is 1.
  Ints axes;
};

std::optional<Permuted> as_permuted(Value x) {
  const Value inner = x.produced_by<Reshape>() != nullptr ? x.node().inputs[0] : x;
  const auto* transpose = inner.produced_by<Transpose>();
  if (transpose == nullptr || without_unit_axes(x.shape()) != without_unit_axes(inner.shape())) return std::nullopt;
  Permuted permuted{inner.node().inputs[0], {}};
  int64_t next = 0;
  for (const Dim& size : x.shape()) {
    while (size != 1 && inner.dim(next) == 1) ++next;
    permuted.axes.push_back(size == 1 ? kUnit : transpose->perm[next++]);
  }
  return permuted;
}

Value transposed(Builder& b, const Permuted& x, const Ints& outer) {
  // The source is reshaped to have its unit axes where the result has them, and only the others move.
  Ints places;
  Ints moved;
  for (int64_t place = 0; place < std::ssize(outer); ++place) {
    if (x.axes[outer[place]] == kUnit) continue;
    places.push_back(place);
    moved.push_back(x.axes[outer[place]]);
  }
  Shape shape = Shape::filled(std::ssize(outer), 1);
  Ints perm = axis_range(0, std::ssize(outer));
  for (size_t i = 0; i < places.size(); ++i) {
    perm[places[i]] = places[std::ranges::count_if(moved, [&](int64_t axis) { return axis < moved[i]; })];
    shape[perm[places[i]]] = x.source.dim(moved[i]);
  }
  return b.transpose(b.reshape(x.source, shape), perm);
}

/// Absent unless the axes that are left are in their old order.
Value sliced(Builder& b, const Permuted& x, const Slice& outer) {
  Slice inner{Shape::filled(x.source.rank(), 0), x.source.shape(), Ints(x.source.rank(), 1)};
  Ints left;
  for (int64_t axis = 0; axis < std::ssize(x.axes); ++axis) {
    const int64_t from = x.axes[axis];
    if (outer.size[axis] != 1) left.push_back(from);
    if (from == kUnit) continue;
    inner.begin[from] = outer.begin[axis];
    inner.size[from] = outer.size[axis];
    inner.step[from] = outer.step[axis];
  }
  if (!std::ranges::is_sorted(left) || std::ranges::count(left, kUnit) > 0) return {};
  return b.reshape(b.build(inner, {x.source}), outer.size);
}

}  // namespace

Shape without_unit_axes(const Shape& shape) {
  Shape sizes;
  for (const Dim& size : shape) {
    if (size != 1) sizes.push_back(size);
  }
  return sizes;
}

Value skip_transpose(Builder& b, const Op& op, const Values& inputs) {
  const auto* transpose = op.as<Transpose>();
  const auto* slice = op.as<Slice>();
  const std::optional<Permuted> x = transpose != nullptr || slice != nullptr ? as_permuted(inputs[0]) : std::nullopt;
  if (!x) return {};
  return transpose != nullptr ? transposed(b, *x, transpose->perm) : sliced(b, *x, *slice);
}

}  // namespace transom
