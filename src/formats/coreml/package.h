#pragma once

#include <filesystem>

#include "formats/coreml/container.h"
#include "formats/coreml/mil.h"

namespace transom::coreml {

/// Writes the folder `path`, which must not exist. The same model gives the same bytes.
void write_package(const MilModel& model, const std::filesystem::path& path);

/// Weights stay mapped, unless their type has to be widened.
MilModel decode_program(const Container& container);

}  // namespace transom::coreml
