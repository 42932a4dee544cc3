#pragma once

#include <filesystem>

#include "io/folder.h"
#include "transom/compression.h"

namespace transom::coreml::nn {

/// Writes the network with the weights of its convolutions, products and embeddings quantized or palettized.
std::vector<compression::WeightRecord> quantize_weights(const StoredModel& from, const std::filesystem::path& to,
                                                        const compression::Plan& plan);

}  // namespace transom::coreml::nn
