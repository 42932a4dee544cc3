// The folder NAME.aimodel: a program, its hash, and metadata.
#pragma once

#include <filesystem>
#include <map>

#include "formats/coreai/asset.h"
#include "io/folder.h"

namespace transom::coreai {

constexpr std::string_view kProgramFile = "main.mlirb";

struct Package {
  Asset asset;
  /// Those of the creator's own entries that are text.
  std::map<std::string, std::string> metadata;
};

/// The program in a folder that is whole, and of a known version.
StoredModel program_in(const Folder& package);

/// Devices cache a model by its hash, so they may run another one if that is wrong.
void expect_right_hash(const StoredModel& stored);

Package read_package(const StoredModel& stored);

/// Writes the folder `path`, which must not exist.
/// What the metadata of an `original` has beyond the package's own is kept.
void write_package(const Package& package, const std::filesystem::path& path, const StoredModel* original = nullptr);

}  // namespace transom::coreai
