#pragma once

#include <string>
#include <vector>

#include "shape/shape.h"
#include "tensor/dtype.h"

namespace transom {

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  static Type of(const Tensor& tensor) { return {tensor.dtype(), Shape::of(tensor.shape())}; }
  int rank() const { return shape.rank(); }
  bool operator==(const Type&) const = default;
  std::string str() const { return std::string(short_name(dtype)) + shape.str(); }
};

using Types = std::vector<Type>;

}  // namespace transom
