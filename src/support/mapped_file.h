#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace transom {

/// Tells one state of a file from another.
struct FileStamp {
  /// Nothing if there is no such file.
  static std::optional<FileStamp> of(const std::filesystem::path& path);
  bool operator==(const FileStamp&) const = default;

  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t seconds = 0;
  int64_t nanoseconds = 0;
};

}  // namespace transom
