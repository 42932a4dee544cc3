#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace transom {

class ZipReader;

/// The files that belong to a model, on disk or in a zip archive. A name that a model gives cannot lead out of it.
class Folder {
 public:
  /// The folder that holds the file `anchor`. Links may lead to where that file really is, as in a download cache.
  static Folder around(const std::filesystem::path& anchor);
  /// All entries, inflated and with their checksums checked.
  explicit Folder(const ZipReader& archive);

  /// The same files, with names taken from the folder that holds `name`.
  Folder beside(std::string_view name) const;

  bool contains(std::string_view name) const;
  Bytes read(std::string_view name) const;
  /// Of all files, in subfolders too, sorted.
  std::vector<std::string> names() const;
  /// Empty in an archive.
  std::filesystem::path path_of(std::string_view name) const;

 private:
  using Entries = std::map<std::string, Bytes, std::less<>>;

  Folder() = default;
  std::string full_name(std::string_view name) const;

  std::shared_ptr<const Entries> entries_;
  std::filesystem::path root_;
  std::filesystem::path real_root_;
  /// Empty, or ends in a slash.
  std::string prefix_;
};

/// Refuses what a failed download leaves in the place of a file: nothing, a Git LFS pointer or a web page.
void expect_downloaded(const Bytes& file);

/// Windows programs start UTF-8 text with one.
std::string_view without_byte_order_mark(std::string_view text);

}  // namespace transom
