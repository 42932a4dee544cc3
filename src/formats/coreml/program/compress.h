#pragma once

#include <filesystem>

#include "io/folder.h"
#include "weights/compressor.h"

// The first two write a package in which only weights differ, and the version if it has to. They return warnings.
namespace transom::coreml {

std::vector<std::string> compress_weights(const StoredModel& from, const std::filesystem::path& to,
                                          compression::Compressor& compressor);

std::vector<std::string> decompress_weights(const StoredModel& from, const std::filesystem::path& to);

/// The float constants of the default function that some op reads. Compressed ones are decoded.
std::vector<compression::Candidate> list_weights(const StoredModel& model);

}  // namespace transom::coreml
