// Brings files into memory, and keeps a program that overwrites one from crashing Transom or changing its results.
//
// A small file is copied. A large one is mapped, so it changes under its reader when it is overwritten in place, as by
// `onnx.save`. Its stamp then differs, and whoever used it asks `has_changed` before trusting the result. Until then,
// reading past the file's new end raises SIGBUS, which a handler answers by putting zeros in the place of the mapping.

#include "support/mapped_file.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/bytes.h"
#include "support/error.h"
#include "support/process_lock.h"

namespace transom {
namespace {

/// A smaller file can be written twice within one tick of the file system's clock, and so keep its stamp.
constexpr size_t kLeastMappedBytes = 1 << 24;
constexpr size_t kMostStreamedBytes = 1 << 25;

FileStamp stamp_from(const struct stat& status) {
#ifdef __APPLE__
  const timespec& written = status.st_mtimespec;
#else
  const timespec& written = status.st_mtim;
#endif
  return {static_cast<uint64_t>(status.st_dev), status.st_ino, static_cast<uint64_t>(status.st_size), written.tv_sec,
          written.tv_nsec};
}

class OpenFile {
 public:
  // O_NONBLOCK, because opening a named pipe would otherwise wait for a writer.
  explicit OpenFile(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) fail("cannot open {}: {}", path.string(), std::strerror(errno));
    struct stat status {};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
      close(descriptor_);
      fail("{} is not a regular file", path.string());
    }
    stamp_ = stamp_from(status);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  size_t size() const { return stamp_.size; }
  bool has_changed() const {
    struct stat status {};
    return fstat(descriptor_, &status) != 0 || stamp_from(status) != stamp_;
  }

 private:
  int descriptor_;
  FileStamp stamp_;
};

/// The addresses of one mapping. The signal handler walks a list of these, so they are used again but never freed.
struct GuardedRange {
  /// Null while it is free.
  std::atomic<char*> begin = nullptr;
  std::atomic<size_t> size = 0;
  std::atomic<size_t> streamed = 0;
  std::atomic<bool> is_lost = false;
  GuardedRange* next = nullptr;
};

constinit std::atomic<GuardedRange*> guarded_ranges = nullptr;
struct sigaction earlier_handler;

void on_bus_error(int number, siginfo_t* fault, void* context) {
  const char* address = static_cast<const char*>(fault->si_addr);
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    char* begin = range->begin;
    if (begin == nullptr || address < begin || address >= begin + range->size) continue;
    range->is_lost = true;
    if (mmap(begin, range->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
  }
  if ((earlier_handler.sa_flags & SA_SIGINFO) != 0) return earlier_handler.sa_sigaction(number, fault, context);
  sigaction(SIGBUS, &earlier_handler, nullptr);
  std::raise(number);
}

GuardedRange* guard(char* begin, size_t size) {
  const auto lock = lock_process();
  if (guarded_ranges == nullptr) {
    struct sigaction handler {};
    handler.sa_sigaction = on_bus_error;
    handler.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &handler, &earlier_handler);
  }
  GuardedRange* range = guarded_ranges;
  while (range != nullptr && range->begin != nullptr) range = range->next;
  if (range == nullptr) guarded_ranges = range = new GuardedRange{.next = guarded_ranges};
  range->size = size;
  range->is_lost = false;
  range->begin = begin;
  return range;
}

/// The deleter of a mapped file, by which it is also told from other owners.
struct Mapping {
  std::shared_ptr<const OpenFile> file;
  GuardedRange* range;

  void operator()(void* address) const {
    range->begin = nullptr;
    munmap(address, file->size());
  }
};

/// A mapping keeps its file open, and macOS lets a process have only 256.
bool can_keep_open(const OpenFile& file) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(file.descriptor()) < limit.rlim_cur / 2;
}

Bytes copy_of(const OpenFile& file, const std::filesystem::path& path) {
  // Tensors are used in place, and formats align them to as much as this.
  constexpr std::align_val_t kAlignment{64};
  const std::shared_ptr<char> contents(static_cast<char*>(operator new(file.size(), kAlignment)),
                                       [](char* memory) { operator delete(memory, kAlignment); });
  size_t done = 0;
  while (done < file.size()) {
    const ssize_t count =
        read(file.descriptor(), contents.get() + done, std::min(file.size() - done, kLeastMappedBytes));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("cannot read {}: {}", path.string(), std::strerror(errno));
    done += std::max<ssize_t>(count, 0);
  }
  check(done == file.size() && !file.has_changed(), "{} is being written; try again once it is whole", path.string());
  return {{contents.get(), done}, contents};
}

}  // namespace

std::optional<FileStamp> FileStamp::of(const std::filesystem::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(stamp_from(status)) : std::nullopt;
}

Bytes Bytes::map(const std::filesystem::path& path) {
  const auto file = std::make_shared<const OpenFile>(path);
  if (file->size() < kLeastMappedBytes || !can_keep_open(*file)) return copy_of(*file, path);
  void* address = mmap(nullptr, file->size(), PROT_READ, MAP_PRIVATE, file->descriptor(), 0);
  if (address == MAP_FAILED) fail("cannot map {}: {}", path.string(), std::strerror(errno));
  auto* begin = static_cast<char*>(address);
  return {{begin, file->size()}, std::shared_ptr<void>(address, Mapping{file, guard(begin, file->size())})};
}

bool Bytes::has_changed() const {
  const auto* mapping = std::get_deleter<Mapping>(owner_);
  return mapping != nullptr && (mapping->range->is_lost || mapping->file->has_changed());
}

void note_streamed(const std::shared_ptr<const void>& owner, size_t byte_count) {
  const auto* mapping = std::get_deleter<Mapping>(owner);
  if (mapping == nullptr || (mapping->range->streamed += byte_count) < kMostStreamedBytes) return;
  mapping->range->streamed = 0;
  madvise(const_cast<void*>(owner.get()), mapping->file->size(), MADV_DONTNEED);
}

}  // namespace transom
