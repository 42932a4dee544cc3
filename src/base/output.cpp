#include "base/output.h"

#include <cerrno>
#include <cstring>
#include <string>

#include "base/error.h"

namespace transom {

namespace fs = std::filesystem;

OutputFile::OutputFile(fs::path path) : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wb"), std::fclose) {
  if (!file_) fail_to_write();
}

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_to_write();
  position_ += bytes.size();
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
