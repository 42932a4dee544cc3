#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace transom {

class FileParts;

/// A file being written. Any failure, a full disk included, is an error by the time `close` returns.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  void write(FileParts parts);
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

}  // namespace transom
