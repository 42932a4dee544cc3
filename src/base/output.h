#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace transom {

/// A file being written. Any failure, a full disk included, is an error by the time `close` returns.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  /// Writes zeros up to the next multiple of `alignment`.
  void align(uint64_t alignment);
  uint64_t position() const { return position_; }
  void close();

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  uint64_t position_ = 0;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A hidden folder beside `destination`, in which an output is written and checked before it takes its place.
/// Without `commit`, nothing at the destination changes.
class StagedOutput {
 public:
  explicit StagedOutput(const std::filesystem::path& destination);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  /// Where to write. It has the destination's name, and files written beside it are committed with it.
  std::filesystem::path path() const { return folder_ / destination_.filename(); }
  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path folder_;
};

/// `path` without the trailing slash that shells add to a package's name.
std::filesystem::path without_trailing_slash(const std::filesystem::path& path);

}  // namespace transom
