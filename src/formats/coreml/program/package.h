#pragma once

#include <filesystem>

#include "formats/coreml/container.h"
#include "formats/coreml/program/mil.h"

namespace transom::coreml {

/// How the name of a `const` begins if its value is written inside the op that reads it.
constexpr std::string_view kInlinePrefix = "inline@";

/// Makes the folders and the manifest of a package. Returns where its `Model` message goes, beside `weights`.
std::filesystem::path start_package(const std::filesystem::path& path);

/// Writes the folder `path`, which must not exist. The same model gives the same bytes.
/// The functions have one version, and the first is the default.
void write_package(std::span<const MilModel> functions, const std::filesystem::path& path);
/// `described` is the `Model` message without its network, which is written in place of the model's own description.
void write_package(std::span<const MilModel> functions, ProtoWriter described, const std::filesystem::path& path);

/// All of a model but its program, with another version.
ProtoWriter described_like(const Container& original, int version);

/// An op means what it does in the function's opset, which may be older than the file's version.
int opset_version(const MilModel& model);

/// Weights stay mapped, unless their type has to be widened.
MilModel decode_program(const Container& container, const std::string& function = {});

}  // namespace transom::coreml
