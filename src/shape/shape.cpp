#include "shape/shape.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace transom {

Shape Shape::filled(int64_t rank, const Dim& size) {
  Shape shape;
  shape.assign(rank, size);
  return shape;
}

bool Shape::is_constant() const {
  return std::all_of(begin(), end(), [](const Dim& dim) { return dim.is_constant(); });
}

Ints Shape::values() const {
  Ints values;
  values.reserve(size());
  for (const Dim& dim : *this) values.push_back(dim.value());
  return values;
}

Dim Shape::product() const {
  Dim product = 1;
  for (const Dim& dim : *this) product = product * dim;
  return product;
}

Shape Shape::spliced(int64_t axis, int64_t count, const Shape& sizes) const {
  Shape shape = first(axis);
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  shape.insert(shape.end(), begin() + axis + count, end());
  return shape;
}

Shape Shape::padded_to(int64_t rank) const {
  return filled(std::max<int64_t>(rank - this->rank(), 0), 1).followed_by(*this);
}

std::string Shape::str() const { return fmt::format("[{}]", join(*this)); }

}  // namespace transom
