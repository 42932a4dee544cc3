#pragma once

#include <filesystem>

#include "base/bytes.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom::onnx {

bool looks_like_onnx(const Bytes& file);

/// `folder` is where external data lies.
Program read(const Bytes& file, const std::filesystem::path& folder, const InputRequests& requests);

std::vector<std::string> supported_ops();

}  // namespace transom::onnx
