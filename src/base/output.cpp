#include "base/output.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include <fcntl.h>

#include "base/error.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

void move(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail("cannot write {}: {}", to.string(), std::strerror(errno));
}

/// Swaps two paths in one step, where the system and the file system can.
bool exchange([[maybe_unused]] const fs::path& a, [[maybe_unused]] const fs::path& b) {
#if defined(RENAME_EXCHANGE)
  return renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) == 0;
#elif defined(RENAME_SWAP)
  return renamex_np(a.c_str(), b.c_str(), RENAME_SWAP) == 0;
#else
  return false;
#endif
}

/// `rename` replaces a file, but not a folder with contents.
void replace(const fs::path& staged, const fs::path& destination) {
  if (!fs::is_directory(staged) || !fs::exists(fs::symlink_status(destination))) return move(staged, destination);
  if (exchange(staged, destination)) return;
  const fs::path old = staged.string() + ".old";
  move(destination, old);
  try {
    move(staged, destination);
  } catch (const Error&) {
    move(old, destination);
    throw;
  }
}

}  // namespace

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

StagedOutput::StagedOutput(const fs::path& destination) : destination_(without_trailing_slash(destination)) {
  const fs::path parent = destination_.has_parent_path() ? destination_.parent_path() : ".";
  check(fs::is_directory(parent), "cannot write {}: the folder {} does not exist", destination_.string(),
        parent.string());
  if (fs::is_directory(destination_)) {
    const bool is_package = destination_.extension() == ".mlpackage" &&
                            (fs::is_empty(destination_) || fs::exists(destination_ / "Manifest.json"));
    check(is_package, "{} is a folder and not a model, so it is not replaced", destination_.string());
  }
  std::string name = (parent / ".transom-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) fail("cannot write in {}: {}", parent.string(), std::strerror(errno));
  folder_ = name;
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void StagedOutput::commit() {
  // Companions go first, so that the main file never names one that is missing.
  const std::vector<fs::path> staged(fs::directory_iterator(folder_), fs::directory_iterator{});
  for (const fs::path& entry : staged) {
    if (entry != path()) move(entry, destination_.parent_path() / entry.filename());
  }
  replace(path(), destination_);
}

fs::path without_trailing_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

}  // namespace transom
