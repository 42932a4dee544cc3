#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "shape/dim.h"
#include "tensor/tensor.h"

namespace transom {

/// A list of sizes. The members that derive one shape from another leave the original alone.
class Shape : public std::vector<Dim> {
 public:
  using std::vector<Dim>::vector;
  static Shape of(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }
  static Shape filled(int64_t rank, const Dim& size);

  int rank() const { return static_cast<int>(size()); }
  bool is_constant() const;
  /// The values of a shape that has to be fixed.
  Ints values() const;
  Dim product() const;

  Shape first(int64_t count) const { return {begin(), begin() + count}; }
  Shape from(int64_t axis) const { return {begin() + axis, end()}; }
  Shape between(int64_t axis, int64_t end_axis) const { return {begin() + axis, begin() + end_axis}; }
  Shape with(int64_t axis, const Dim& size) const { return spliced(axis, 1, {size}); }
  Shape without(int64_t axis) const { return spliced(axis, 1, {}); }
  /// With `count` axes from `axis` replaced by `sizes`.
  Shape spliced(int64_t axis, int64_t count, const Shape& sizes) const;
  Shape followed_by(const Shape& sizes) const { return spliced(rank(), 0, sizes); }
  /// With leading ones, up to `rank` axes.
  Shape padded_to(int64_t rank) const;

  std::string str() const;
};

}  // namespace transom
