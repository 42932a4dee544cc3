#include "io/output.h"

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "io/bulk_write.h"
#include "support/error.h"

namespace transom {

namespace fs = std::filesystem;

OutputFile::OutputFile(fs::path path) : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wb"), std::fclose) {
  if (!file_) fail_to_write();
}

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_to_write();
  position_ += bytes.size();
}

void OutputFile::write(FileParts parts) {
  const uint64_t start = std::exchange(position_, position_ + parts.size());
  if (std::fflush(file_.get()) != 0) fail_to_write();
  errno = std::move(parts).write(fileno(file_.get()), start);
  if (errno != 0 || fseeko(file_.get(), static_cast<off_t>(position_), SEEK_SET) != 0) fail_to_write();
}

void OutputFile::align(uint64_t alignment) {
  write(std::string((alignment - position_ % alignment) % alignment, '\0'));
}

void OutputFile::close() {
  if (std::fclose(file_.release()) != 0) fail_to_write();
}

void OutputFile::fail_to_write() const { fail("cannot write {}: {}", path_.filename().string(), std::strerror(errno)); }

void write_file(const fs::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.close();
}

}  // namespace transom
