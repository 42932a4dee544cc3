#include "base/folder.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/zip.h"

namespace transom {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool is_web_page(std::string_view text) {
  std::string start(trim(without_byte_order_mark(text.substr(0, 512))));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  constexpr std::string_view kOpenings[] = {"<!doctype", "<html", "<head", "<body", "<?xml", "<!-- "};
  return std::ranges::any_of(kOpenings, [&](std::string_view opening) { return start.starts_with(opening); });
}

}  // namespace

Folder Folder::around(const fs::path& anchor) {
  Folder folder;
  folder.root_ = fs::weakly_canonical(fs::absolute(anchor).parent_path());
  folder.real_root_ = fs::weakly_canonical(fs::absolute(anchor)).parent_path();
  return folder;
}

Folder::Folder(const ZipReader& archive) {
  auto entries = std::make_shared<Entries>();
  for (const std::string& name : archive.names()) entries->emplace(name, archive.read(name));
  entries_ = std::move(entries);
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

fs::path Folder::path_of(std::string_view name) const {
  if (entries_) return {};
  const fs::path beside_link = root_ / full_name(name);
  const fs::path beside_target = real_root_ / full_name(name);
  std::error_code ignored;
  return !fs::exists(beside_link, ignored) && fs::exists(beside_target, ignored) ? beside_target : beside_link;
}

bool Folder::contains(std::string_view name) const {
  std::error_code ignored;
  return entries_ ? entries_->contains(full_name(name)) : fs::exists(path_of(name), ignored);
}

Bytes Folder::read(std::string_view name) const {
  check(contains(name), "the file \"{}\", which belongs to the model, is missing; copy or download it with the model",
        name);
  if (entries_) return entries_->at(full_name(name));
  const fs::path path = fs::canonical(path_of(name));
  check(is_within(path, root_) || is_within(path, real_root_),
        "\"{}\" is a link that leaves the model's folder; if you trust it, put the file itself there", name);
  const Bytes file = Bytes::map(path);
  if (file.size() > 0) with_context([&] { return name; }, [&] { expect_downloaded(file); });
  return file;
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> names;
  if (entries_) {
    for (const auto& [name, contents] : *entries_) {
      if (name.starts_with(prefix_)) names.push_back(name.substr(prefix_.size()));
    }
    return names;
  }
  const fs::path top = root_ / prefix_;

  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
    const std::string name = entry.path().lexically_relative(top).generic_string();
    if (!fs::is_directory(entry.symlink_status()) && !is_desktop_litter(name)) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

void expect_downloaded(const Bytes& file) {
  check(file.size() > 0, "the file is empty; download or save it again");
  check(!file.view().starts_with("version https://git-lfs"),
        "this is a Git LFS pointer and not the file itself; run `git lfs pull`");
  check(
      !is_web_page(file.view()),
      "this is a web page (HTML) and not the file itself; download it again from a direct link, logged in if need be");
}

}  // namespace transom
