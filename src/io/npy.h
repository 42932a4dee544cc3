#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "support/bytes.h"
#include "tensor/tensor.h"

namespace transom {

Tensor parse_npy(const Bytes& bytes);
/// NumPy has no bfloat16, so that is written as float32.
std::string format_npy(const Tensor& tensor);

/// The arrays of an `.npz` file, or the one unnamed array of an `.npy` file.
NamedTensors read_arrays(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedTensors& arrays);

}  // namespace transom
