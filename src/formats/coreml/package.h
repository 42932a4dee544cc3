#pragma once

#include <filesystem>

#include "base/bytes.h"
#include "formats/coreml/mil.h"

namespace transom::coreml {

/// Writes the folder `path`, which must not exist. The same model gives the same bytes.
void write_package(const MilModel& model, const std::filesystem::path& path);

/// Reads a package, or a bare model file. Weights stay mapped.
MilModel read_package(const std::filesystem::path& path);

bool looks_like_model(const Bytes& file);

}  // namespace transom::coreml
