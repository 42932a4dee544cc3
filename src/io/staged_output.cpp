#include "io/staged_output.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "support/error.h"
#include "support/process_lock.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".transom-";
// What a staging folder holds.
constexpr std::string_view kClaim = "claim";
constexpr std::string_view kNew = "new";
constexpr std::string_view kOld = "old";

/// The staging folders of this process. It is never destroyed, since a signal may arrive while the process exits.
std::vector<fs::path>& folders_in_use() {
  static auto* folders = new std::vector<fs::path>;
  return *folders;
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// Nothing if the folder cannot be listed.
std::vector<fs::path> entries_starting_with(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) entries.push_back(entry->path());
  }
  return entries;
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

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

/// `rename` replaces a file, but not a folder with contents. Without an exchange, that waits in `shelter` meanwhile.
void replace(const fs::path& staged, const fs::path& destination, const fs::path& shelter) {
  if (!fs::is_directory(staged) || !is_taken(destination)) return move(staged, destination);
  if (exchange(staged, destination)) return;
  fs::create_directory(shelter);
  move(destination, shelter / destination.filename());
  move(staged, destination);
}

/// Removes a staging folder, after putting back an old output that nothing has taken the place of.
void clear(const fs::path& folder) {
  std::error_code error;
  for (const fs::path& old : entries_starting_with(folder / kOld, "")) {
    const fs::path place = folder.parent_path() / old.filename();
    if (!is_taken(place)) fs::rename(old, place, error);
    if (error) return;
  }
  // The claim goes last, so that another process can finish this.
  fs::remove_all(folder / kOld, error);
  fs::remove_all(folder / kNew, error);
  fs::remove_all(folder, error);
}

void clear_abandoned(const fs::path& parent) {
  for (const fs::path& folder : entries_starting_with(parent, kPrefix)) {
    const int claim = open((folder / kClaim).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (claim < 0) continue;
    if (!fs::is_symlink(folder) && flock(claim, LOCK_EX | LOCK_NB) == 0) clear(folder);
    close(claim);
  }
}

/// The file only gets its name once it is locked. Without locks there is no claim, and nobody else clears the folder.
int claim(const fs::path& folder) {
  const fs::path unnamed = folder / "unclaimed";
  const int file = open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) == 0) std::rename(unnamed.c_str(), (folder / kClaim).c_str());
  return file;
}

/// Only a folder that is named like a package, and holds what marks one or nothing, may be deleted whole.
bool is_package(const fs::path& folder) {
  constexpr std::pair<std::string_view, std::string_view> kMarks[] = {{".mlpackage", "Manifest.json"},
                                                                      {".aimodel", "main.mlirb"}};
  return std::ranges::any_of(kMarks, [&](const auto& mark) {
    return folder.extension() == mark.first && (fs::is_empty(folder) || fs::exists(folder / mark.second));
  });
}

void expect_replaceable(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  check(fs::status_known(status), "cannot write {}: {}", path.string(), error.message());
  if (!fs::exists(status) || fs::is_regular_file(status)) return;
  check(fs::is_directory(status) && is_package(path),
        "{} is a {} and not a model, so it is not replaced; choose another name", path.string(),
        fs::is_directory(status) ? "folder" : "device or a pipe");
}

/// A file that was private stays so.
void inherit_permissions(const fs::path& staged, const fs::path& destination) {
  std::error_code ignored;
  const fs::file_status old = fs::symlink_status(destination, ignored);
  if (old.type() == fs::status(staged, ignored).type())
    fs::permissions(staged, old.permissions() | fs::perms::owner_read | fs::perms::owner_write, ignored);
}

/// Waits until the disk holds a file, or a folder's list of names.
void flush(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;  // A folder may be writable and not readable.
#ifdef F_FULLFSYNC
  // On macOS, fsync stops at the drive's cache.
  const int status = fcntl(file, F_FULLFSYNC) == 0 ? 0 : fsync(file);
#else
  const int status = fsync(file);
#endif
  const int cause = errno;
  close(file);
  // Some file systems have no such call.
  check(status == 0 || cause == EINVAL || cause == ENOTSUP, "cannot write {}: {}", path.filename().string(),
        std::strerror(cause));
}

void flush_all_in(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) flush(entry.path());
}

/// Lets one writer at a time move its files into a folder, whatever process it is in.
class FolderTurn {
 public:
  explicit FolderTurn(const fs::path& folder) : lock_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    // A turn takes a few renames. Another program may hold a lock on the folder for good.
    constexpr auto kLongestWait = std::chrono::seconds(30);
    const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
    while (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (std::chrono::steady_clock::now() > deadline) {
        close(lock_);
        fail("cannot write in {}: another program holds a lock on that folder", folder.string());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  FolderTurn(const FolderTurn&) = delete;
  FolderTurn& operator=(const FolderTurn&) = delete;
  ~FolderTurn() {
    // A child that was forked meanwhile shares the lock, so closing would not release it.
    flock(lock_, LOCK_UN);
    close(lock_);
  }

 private:
  int lock_;
};

void link_or_copy(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_hard_link(from, to, error);
  if (error) fs::copy_file(from, to, error);
  check(!error, "cannot write {}: {}", from.filename().string(), error.message());
}

}  // namespace

StagedOutput::StagedOutput(const fs::path& destination, Flush flush)
    : destination_(without_trailing_slash(destination)), flush_(flush) {
  const fs::path parent = folder_of(destination_);
  std::error_code error;
  check(fs::is_directory(parent, error), "cannot write {}: the folder {} does not exist", destination_.string(),
        parent.string());
  clear_abandoned(parent);
  expect_replaceable(destination_);

  const auto lock = lock_process();
  std::string name = (parent / kPrefix).string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot write in {}: {}", parent.string(), std::strerror(errno));
  folder_ = name;
  if (!fs::create_directory(folder_ / kNew, error)) {
    clear(folder_);
    fail("cannot write in {}: {}", parent.string(), error.message());
  }
  claim_ = claim(folder_);
  folders_in_use().push_back(folder_);
}

StagedOutput::~StagedOutput() {
  clear(folder_);
  if (claim_ >= 0) close(claim_);
  const auto lock = lock_process();
  std::erase(folders_in_use(), folder_);
}

fs::path StagedOutput::path() const { return folder_ / kNew / destination_.filename(); }

void StagedOutput::start_over() const {
  for (const fs::path& entry : entries_starting_with(folder_ / kNew, "")) fs::remove_all(entry);
}

bool StagedOutput::needs_flush() const { return flush_ == Flush::always || is_taken(destination_); }

void StagedOutput::commit() {
  expect_replaceable(destination_);
  inherit_permissions(path(), destination_);
  const bool flushes = needs_flush();
  if (flushes) flush_all_in(folder_ / kNew);
  {
    const auto lock = lock_process();
    replace(path(), destination_, folder_ / kOld);
  }
  // The old output is deleted next, which must not reach the disk first.
  if (flushes) flush(folder_of(destination_));
}

void StagedOutput::commit_with_companion(Repoint repoint) {
  std::vector<fs::path> companions = entries_starting_with(folder_ / kNew, "");
  std::erase(companions, path());
  if (companions.empty()) return commit();
  const fs::path& companion = companions[0];
  const fs::path parent = folder_of(destination_);
  const fs::path place = parent / companion.filename();
  for (const auto& [staged, old] : {std::pair(path(), destination_), std::pair(companion, place)}) {
    expect_replaceable(old);
    inherit_permissions(staged, old);
  }

  const bool flushes = needs_flush();
  if (flushes) flush_all_in(folder_ / kNew);
  const auto move_in = [&](const fs::path& from, const fs::path& to) {
    {
      const auto lock = lock_process();
      move(from, to);
    }
    if (flushes) flush(parent);
  };

  // Two files cannot be replaced in one step. So while the companion is, the model is an interim copy of the new one,
  // which has the new companion under a name of its own.
  const FolderTurn turn(parent);
  const std::string interim_prefix = companion.filename().string() + std::string(kPrefix);
  if (is_taken(destination_) && is_taken(place)) {
    const std::string interim_name = companion.filename().string() + folder_.filename().string();
    repoint(path(), interim_name, folder_ / "interim");
    link_or_copy(companion, folder_ / "interim.data");
    flush(folder_ / "interim");
    flush(folder_ / "interim.data");
    move_in(folder_ / "interim.data", parent / interim_name);
    move_in(folder_ / "interim", destination_);
  }
  move_in(companion, place);
  move_in(path(), destination_);
  std::error_code ignored;
  for (const fs::path& interim : entries_starting_with(parent, interim_prefix)) fs::remove(interim, ignored);
}

std::unique_lock<std::mutex> StagedOutput::discard_all() {
  auto lock = lock_process();
  // Another thread may still be adding files.
  constexpr int kAttempts = 8;
  for (const fs::path& folder : folders_in_use()) {
    for (int attempt = 0; attempt < kAttempts && is_taken(folder); ++attempt) clear(folder);
  }
  return lock;
}

fs::path without_trailing_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

}  // namespace transom
