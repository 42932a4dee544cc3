#include "io/folder.h"

#include <algorithm>
#include <set>

#include "io/foreign_files.h"
#include "io/output.h"
#include "io/zip.h"
#include "support/error.h"
#include "support/process_lock.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

}  // namespace

Folder::Folder(const fs::path& path) : root_(path.empty() ? path : fs::canonical(path)), real_root_(root_) {}

Folder Folder::around(const fs::path& anchor) {
  Folder folder(fs::absolute(anchor).parent_path());
  folder.real_root_ = fs::weakly_canonical(fs::absolute(anchor)).parent_path();
  folder.anchor_ = fs::absolute(anchor);
  folder.anchor_stamp_ = FileStamp::of(anchor);
  return folder;
}

Folder::Folder(const ZipReader& archive) {
  for (const std::string& name : archive.names()) known_->emplace(name, File{archive.read(name)});
}

Folder Folder::beside(std::string_view name) const {
  Folder inner = *this;
  inner.prefix_ = full_name(name);
  inner.prefix_.erase(inner.prefix_.rfind('/') + 1);
  return inner;
}

std::string Folder::full_name(std::string_view name) const {
  return path_inside(prefix_, replace_all(name, "\\", "/")).generic_string();
}

fs::path Folder::on_disk(const std::string& full_name) const {
  if (root_.empty()) return {};
  return (!is_there(root_ / full_name) && is_there(real_root_ / full_name) ? real_root_ : root_) / full_name;
}

std::optional<Bytes> Folder::known(const std::string& full_name) const {
  const auto lock = lock_process();
  const auto found = known_->find(full_name);
  return found == known_->end() ? std::nullopt : std::optional(found->second.contents);
}

Folder::Files Folder::all_known() const {
  const auto lock = lock_process();
  return *known_;
}

fs::path Folder::path_of(std::string_view name) const { return on_disk(full_name(name)); }

void Folder::expect_same_anchor() const {
  check(anchor_.empty() || FileStamp::of(anchor_) == anchor_stamp_,
        "the model was replaced while it was being read; try again");
}

void Folder::read_all() {
  for (const std::string& name : names()) read(name);
  expect_same_anchor();
  is_complete_ = true;
}

bool Folder::contains(std::string_view name) const {
  const std::string key = full_name(name);
  const auto is_inside = [&](const auto& entry) { return entry.first.starts_with(key + "/"); };
  return known(key) || (looks_at_disk() ? is_there(on_disk(key)) : std::ranges::any_of(all_known(), is_inside));
}

Bytes Folder::read(std::string_view name) const {
  const std::string key = full_name(name);
  if (std::optional<Bytes> file = known(key)) return *file;
  File file;
  try {
    check(looks_at_disk() && is_there(on_disk(key)), "\"{}\" is missing; copy or download the model with all its files",
          name);
    const fs::path path = fs::canonical(on_disk(key));
    check(is_within(path, root_) || is_within(path, real_root_),
          "\"{}\" is a link that leaves the model's folder; if you trust it, put the file itself there", name);
    file.stamp = FileStamp::of(path);
    file.contents = Bytes::map(path);
  } catch (const std::exception&) {
    if (looks_at_disk()) expect_same_anchor();  // A writer that is at work is the likelier cause.
    throw;
  }
  // A writer replaces the anchor before any other file, so this one is the anchor's own if that is still there.
  expect_same_anchor();
  const auto lock = lock_process();
  return known_->emplace(key, file).first->second.contents;
}

std::vector<std::string> Folder::names() const {
  std::set<std::string> names;
  for (const auto& [name, contents] : all_known()) {
    if (name.starts_with(prefix_)) names.insert(name.substr(prefix_.size()));
  }
  if (const fs::path top = root_ / prefix_; looks_at_disk() && is_there(top)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
      const std::string name = entry.path().lexically_relative(top).generic_string();
      if (!fs::is_directory(entry.symlink_status()) && !is_desktop_litter(name)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

bool Folder::has_read(const fs::path& file) const {
  std::error_code ignored;
  return std::ranges::any_of(all_known(),
                             [&](const auto& entry) { return fs::equivalent(on_disk(entry.first), file, ignored); });
}

bool Folder::is_as_on_disk() const {
  return !root_.empty() && std::ranges::all_of(all_known(), [&](const auto& entry) {
    return FileStamp::of(on_disk(entry.first)) == entry.second.stamp;
  });
}

bool Folder::has_changed() const {
  const auto lock = lock_process();
  return std::ranges::any_of(*known_, [](const auto& entry) { return entry.second.contents.has_changed(); });
}

uint64_t Folder::bytes_read() const {
  uint64_t bytes = 0;
  for (const auto& entry : all_known()) bytes += entry.second.contents.size();
  return bytes;
}

uint64_t Folder::byte_size() const {
  uint64_t total = 0;
  for (const std::string& name : names()) total += read(name).size();
  return total;
}

void Folder::copy_to(const fs::path& path) const {
  for (const std::string& name : names()) {
    const fs::path copy = path_inside(path, name);
    std::error_code error;
    fs::create_directories(copy.parent_path(), error);
    check(!error, "cannot write {}: {}", name, error.message());
    write_file(copy, read(name).view());
  }
}

StoredModel StoredModel::at(const fs::path& path) {
  check(is_there(path), "cannot open {}: there is no such file", path.string());
  Folder folder = Folder::around(path);
  return {Bytes::map(path), std::move(folder)};
}

void StoredModel::expect_unchanged() const {
  check(!file.has_changed() && !folder.has_changed(), "the file was overwritten while it was in use; load it again");
}

}  // namespace transom
