// PNG and JPEG files, for the command. The library and the Python package do not link their decoders.
#pragma once

#include <filesystem>

#include "support/bytes.h"
#include "transom/tensor.h"

namespace transom {

bool is_picture_file(const Bytes& file);

/// A PNG or a JPEG, upright, as bytes of height x width x channels.
Tensor read_picture(const Bytes& file);
void write_png(const std::filesystem::path& path, const Tensor& picture);

}  // namespace transom
