#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/output.h"
#include "support/bytes.h"
#include "support/function_ref.h"

namespace transom {

/// Whether a relative path names one of the files that Finder or Explorer adds to folders and archives.
bool is_desktop_litter(std::string_view path);

/// A zip archive in memory. Stored entries are returned in place, which is what lets weights stay mapped.
class ZipReader {
 public:
  static bool looks_like_zip(const Bytes& bytes) {
    return bytes.view().starts_with("PK\x03\x04") || bytes.view().starts_with("PK\x05\x06");
  }

  explicit ZipReader(Bytes archive);

  /// Of the files, in the archive's order, with forward slashes, and without what a desktop adds.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }
  /// The outermost folder that has such a file: empty, or ending in a slash. Two that lie equally deep are an error.
  std::optional<std::string> folder_holding(FunctionRef<bool(std::string_view file_name)> is_mark) const;
  /// Inflates the entry if need be, and checks its checksum.
  Bytes read(std::string_view name) const;

 private:
  struct Entry {
    uint16_t method;
    uint32_t checksum;
    uint64_t size;
    uint64_t stored_size;
    uint64_t header_offset;
  };

  void read_directory();
  uint64_t read_directory_entry(uint64_t offset);
  void expect_modest_sizes() const;

  Bytes archive_;
  std::vector<std::string> names_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// Writes an uncompressed archive of less than 4 GB.
class ZipWriter {
 public:
  explicit ZipWriter(const std::filesystem::path& path) : file_(path) {}

  void add(std::string_view name, std::string_view contents);
  void close();

 private:
  OutputFile file_;
  std::string directory_;
  uint16_t count_ = 0;
};

}  // namespace transom
