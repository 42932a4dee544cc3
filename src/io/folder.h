#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/bytes.h"
#include "support/mapped_file.h"

namespace transom {

class ZipReader;

/// The files that belong to a model, on disk or in a zip archive. A name that a model gives cannot lead out of it.
/// A file that was read once stays as it was, for all copies of the folder, even if it is replaced on disk.
class Folder {
 public:
  /// Without a path, it has no files.
  Folder(const std::filesystem::path& path = {});
  /// The folder that holds the file `anchor`. Links may lead to where that file really is, as in a download cache.
  /// Once the anchor is replaced, no further file is read, since it would belong to another model.
  static Folder around(const std::filesystem::path& anchor);
  /// All entries, inflated and with their checksums checked.
  explicit Folder(const ZipReader& archive);

  /// The same files, with names taken from the folder that holds `name`.
  Folder beside(std::string_view name) const;

  /// Reads all files now, and from then on no longer looks at the disk.
  void read_all();

  bool contains(std::string_view name) const;
  Bytes read(std::string_view name) const;
  /// Of all files, in subfolders too, sorted.
  std::vector<std::string> names() const;
  /// Empty in an archive.
  std::filesystem::path path_of(std::string_view name) const;
  bool has_read(const std::filesystem::path& file) const;
  /// Whether each file that was read still lies where it was, as it was.
  bool is_as_on_disk() const;
  /// See `Bytes::has_changed`.
  bool has_changed() const;

  /// Of all its files, and of those that were read.
  uint64_t byte_size() const;
  uint64_t bytes_read() const;
  /// Makes the folder `path`, with plain copies of all files.
  void copy_to(const std::filesystem::path& path) const;

 private:
  struct File {
    Bytes contents;
    std::optional<FileStamp> stamp;
  };
  using Files = std::map<std::string, File>;

  std::string full_name(std::string_view name) const;
  std::filesystem::path on_disk(const std::string& full_name) const;
  std::optional<Bytes> known(const std::string& full_name) const;
  Files all_known() const;
  bool looks_at_disk() const { return !root_.empty() && !is_complete_; }
  void expect_same_anchor() const;

  /// By full name. It is guarded by the process's lock.
  std::shared_ptr<Files> known_ = std::make_shared<Files>();
  std::filesystem::path root_;
  std::filesystem::path real_root_;
  std::filesystem::path anchor_;
  std::optional<FileStamp> anchor_stamp_;
  bool is_complete_ = false;
  /// Empty, or ends in a slash.
  std::string prefix_;
};

/// A model's main file, and the folder in which to look for the files that it names.
struct StoredModel {
  static StoredModel at(const std::filesystem::path& path);

  /// Fails if one of the files has been overwritten under its mapping.
  void expect_unchanged() const;

  Bytes file;
  Folder folder;
};

}  // namespace transom
