#pragma once

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "shape/shape.h"
#include "support/error.h"
#include "tensor/cast.h"
#include "tensor/memory.h"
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

/// A large tensor that nothing else holds is handed over, and any other is copied.
inline nanobind::object bytes_for_python(const Tensor& tensor) {
  constexpr size_t kLargestCopied = 16 << 10;
  if (tensor.byte_size() <= kLargestCopied || !is_exclusive(tensor))
    return nanobind::bytearray(tensor.data(), tensor.byte_size());
  auto held = std::make_unique<Tensor>(tensor);
  std::byte* const bytes = held->mutable_data();
  const nanobind::capsule owner(held.release(), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return nanobind::cast(
      nanobind::ndarray<nanobind::numpy, uint8_t, nanobind::ndim<1>>(bytes, {tensor.byte_size()}, owner));
}

inline nanobind::list to_python(const NamedTensors& tensors) {
  nanobind::list arrays;
  for (const auto& [name, tensor] : tensors) {
    const bool is_widened = tensor.dtype() == DType::bf16;  // NumPy has no such type.
    arrays.append(
        nanobind::make_tuple(name, std::string(long_name(is_widened ? DType::f32 : tensor.dtype())), tensor.shape(),
                             is_widened ? bytes_for_python(cast(tensor, DType::f32)) : bytes_for_python(tensor)));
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
