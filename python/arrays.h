#pragma once

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "shape/shape.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/tensor.h"
#include "transom/options.h"

namespace transom {

/// A name, a dtype, a shape and the bytes.
using Array =
    std::tuple<std::string, std::string, Ints,
               nanobind::ndarray<const uint8_t, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>>;

inline DType dtype_named(const std::string& name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail("the dtype {} is not supported", name);
  return *dtype;
}

/// The tensors borrow the arrays' memory, which the caller holds for the length of the call.
inline NamedTensors borrow(const std::vector<Array>& arrays) {
  NamedTensors tensors;
  for (const auto& [name, dtype, shape, bytes] : arrays) {
    const std::string_view contents(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    tensors.emplace_back(name, tensor_from_bytes(dtype_named(dtype), shape, contents, nullptr));
  }
  return tensors;
}

inline nanobind::list to_python(const NamedTensors& tensors) {
  nanobind::list arrays;
  for (const auto& [name, original] : tensors) {
    const Tensor tensor = original.dtype() == DType::bf16 ? cast(original, DType::f32) : original;
    arrays.append(nanobind::make_tuple(name, std::string(long_name(tensor.dtype())), tensor.shape(),
                                       nanobind::bytearray(tensor.data(), tensor.byte_size())));
  }
  return arrays;
}

/// A shape in which a flexible size is its expression.
using Axes = std::vector<AxisSpec>;

inline Axes to_axes(const Shape& shape) {
  Axes axes;
  for (const Dim& size : shape) axes.push_back(size.is_constant() ? AxisSpec(size.value()) : AxisSpec(size.str()));
  return axes;
}

}  // namespace transom
