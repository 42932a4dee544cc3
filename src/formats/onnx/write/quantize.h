#pragma once

#include <filesystem>

#include "io/folder.h"
#include "weights/compressor.h"

namespace transom::onnx {

/// Writes a model in which the weights of the main graph are computed from integers. Its opset stays the same.
/// Returns the size of the source with its external data.
uint64_t quantize_weights(const StoredModel& from, const std::filesystem::path& to,
                          compression::Compressor& compressor);

}  // namespace transom::onnx
