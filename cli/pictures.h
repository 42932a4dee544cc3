#pragma once

#include <filesystem>

#include "transom/tensor.h"

namespace transom::cli {

/// Whether the file starts as a PNG or a JPEG does.
bool is_picture_file(const std::filesystem::path& path);

/// As bytes of height x width x channels.
Tensor read_picture(const std::filesystem::path& path);
void write_png(const std::filesystem::path& path, const Tensor& picture);

}  // namespace transom::cli
