#pragma once

#include <nanobind/ndarray.h>

#include "base/error.h"
#include "base/tensor.h"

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

}  // namespace transom
