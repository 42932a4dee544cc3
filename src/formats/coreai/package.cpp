#include "formats/coreai/package.h"

#include <ctime>

#include "formats/coreai/bytecode/bytecode.h"
#include "io/digests.h"
#include "io/foreign_files.h"
#include "io/json.h"
#include "io/json_output.h"
#include "io/output.h"
#include "support/error.h"

namespace transom::coreai {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHashFile = "main.hash", kMetadataFile = "metadata.json";
constexpr std::string_view kVersionKey = "assetVersion", kVersion = "2.0", kOwnEntries = "creatorDefinedMetadata";

Json metadata_in(const Folder& package) {
  return with_context([] { return kMetadataFile; }, [&] { return Json::parse(package.read(kMetadataFile).view()); });
}

/// "20261231T032626Z"
std::string time_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::string text(sizeof("20261231T032626Z"), '\0');
  text.resize(std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts)));
  return text;
}

}  // namespace

StoredModel program_in(const Folder& package) {
  for (const std::string_view name : {kHashFile, kMetadataFile})
    check(package.contains(name), "its {} is missing; copy or download the whole .aimodel folder", name);
  const Json metadata = metadata_in(package);
  const std::string_view version =
      with_context([] { return kMetadataFile; }, [&] { return metadata[kVersionKey].string(); });
  check(version == kVersion, "it is an asset of version {}, and only {} is read", version, kVersion);
  const Bytes program = package.read(kProgramFile);
  expect_downloaded(program);
  check(bytecode::looks_like_bytecode(program), "{} is not MLIR bytecode, so it is damaged; {}", kProgramFile,
        kFetchAgain);
  return {program, package};
}

void expect_right_hash(const StoredModel& stored) {
  check(!stored.folder.contains(kHashFile) || stored.folder.read(kHashFile).view() == sha256(stored.file),
        "{} is not the SHA-256 of {}, so one of them is damaged or was edited; {}", kHashFile, kProgramFile,
        kFetchAgain);
}

Package read_package(const StoredModel& stored) {
  Package package{bytecode::decode(stored.file)};
  const std::optional<Json> entries =
      stored.folder.contains(kMetadataFile) ? metadata_in(stored.folder).find(kOwnEntries) : std::nullopt;
  if (!entries) return package;
  for (const auto& [key, value] : entries->members()) {
    if (value.is_string()) package.metadata.emplace(key, value.string());
  }
  return package;
}

void write_package(const Package& package, const fs::path& path, const StoredModel* original) {
  std::error_code error;
  fs::create_directories(path, error);
  check(!error, "cannot write {}: {}", path.filename().string(), error.message());
  OutputFile program(path / kProgramFile);
  program.write(bytecode::encode(package.asset));
  program.close();
  write_file(path / kHashFile, sha256(Bytes::map(path / kProgramFile)));
  JsonOutput metadata{{kVersionKey, kVersion}, {"producer", "transom"}, {"creationDate", time_now()}};
  if (!package.metadata.empty()) metadata[std::string(kOwnEntries)] = package.metadata;
  if (original != nullptr && original->folder.contains(kMetadataFile)) {
    JsonOutput kept = JsonOutput::parse(original->folder.read(kMetadataFile).view());
    kept.merge_patch(metadata);
    metadata = std::move(kept);
  }
  write_file(path / kMetadataFile, json_text(metadata) + "\n");
}

}  // namespace transom::coreai
