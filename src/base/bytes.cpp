#include "base/bytes.h"

#include <atomic>
#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/foreign_files.h"

namespace transom {
namespace {

constexpr size_t kMostStreamedBytes = 1 << 25;

/// The deleter of a mapped file, by which it is also told from other owners.
struct Mapping {
  size_t size;
  std::shared_ptr<std::atomic<size_t>> streamed = std::make_shared<std::atomic<size_t>>();

  void operator()(void* address) const { munmap(address, size); }
};

}  // namespace

Bytes::Bytes(std::string contents) {
  auto owned = std::make_shared<const std::string>(std::move(contents));
  view_ = *owned;
  owner_ = std::move(owned);
}

Bytes Bytes::map(const std::filesystem::path& path) {
  // O_NONBLOCK, because opening a named pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = static_cast<size_t>(status.st_size);
  void* address = regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int cause = errno;
  close(descriptor);
  check(regular, "{} is not a regular file", path.string());
  check(address != MAP_FAILED, "cannot map {}: {}", path.string(), std::strerror(cause));

  Bytes bytes;
  if (address == nullptr) return bytes;
  bytes.view_ = {static_cast<const char*>(address), size};
  bytes.owner_ = std::shared_ptr<void>(address, Mapping{size});
  return bytes;
}

std::string_view Bytes::checked_view(uint64_t offset, uint64_t length) const {
  check(offset <= size() && length <= size() - offset,
        "the data is truncated or damaged: {} bytes are wanted at offset {} of {}; {}", length, offset, size(),
        kFetchAgain);
  return view_.substr(offset, length);
}

Bytes Bytes::slice(uint64_t offset, uint64_t length) const {
  Bytes part = *this;
  part.view_ = checked_view(offset, length);
  return part;
}

void note_streamed(const std::shared_ptr<const void>& owner, size_t byte_count) {
  const auto* mapping = std::get_deleter<Mapping>(owner);
  if (mapping == nullptr || (*mapping->streamed += byte_count) < kMostStreamedBytes) return;
  *mapping->streamed = 0;
  madvise(const_cast<void*>(owner.get()), mapping->size, MADV_DONTNEED);
}

std::filesystem::path path_inside(const std::filesystem::path& folder, std::string_view relative) {
  const auto path = std::filesystem::path(relative).lexically_normal();
  const bool inside = !path.empty() && path.is_relative() && *path.begin() != "..";
  check(inside && relative.find('\0') == std::string_view::npos,
        "the path \"{}\" leaves the model's folder; if you trust it, save the model again with its data beside it",
        relative);
  return folder / path;
}

}  // namespace transom
