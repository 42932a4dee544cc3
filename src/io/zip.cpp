#include "io/zip.h"

#include <algorithm>
#include <set>

#include <libdeflate.h>

#include "io/checksum.h"
#include "support/error.h"
#include "support/limits.h"

namespace transom {
namespace {

constexpr uint32_t kLocalHeader = 0x04034b50;
constexpr uint32_t kDirectoryEntry = 0x02014b50;
constexpr uint32_t kEndRecord = 0x06054b50;
constexpr uint32_t kZip64Locator = 0x07064b50;
constexpr uint32_t kSeeZip64 = 0xffffffff;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint64_t kBestDeflateRatio = 1032;

constexpr std::string_view kDamaged = "the file is damaged; download or save it again";

/// Tools on Windows write backslashes, and some keep the dot of the folder that they were given.
std::string normal_name(std::string_view stored) {
  const std::string name = replace_all(stored, "\\", "/");
  return name.substr(name.starts_with("./") ? 2 : 0);
}

Bytes inflated(const Bytes& packed, uint64_t size) {
  check(size / kBestDeflateRatio <= packed.size(), "its stated size of {} bytes is impossible, so {}", size, kDamaged);
  // Left uninitialized, so that only the bytes that are really there cost memory.
  const std::shared_ptr<char[]> contents(new char[size]);
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (inflater == nullptr) throw std::bad_alloc();
  const bool complete = libdeflate_deflate_decompress(inflater.get(), packed.view().data(), packed.size(),
                                                      contents.get(), size, nullptr) == LIBDEFLATE_SUCCESS;
  check(complete, "its compressed data cannot be inflated, so {}", kDamaged);
  return {{contents.get(), size}, contents};
}

}  // namespace

bool is_desktop_litter(std::string_view path) {
  const std::vector<std::string_view> parts = split(path, "/");
  const std::string_view name = parts.back();
  return std::ranges::count(parts, "__MACOSX") > 0 || name.starts_with("._") || name == ".DS_Store" ||
         name == "Icon\r" || name == "Thumbs.db" || name == "desktop.ini";
}

ZipReader::ZipReader(Bytes archive) : archive_(std::move(archive)) {
  read_directory();
  expect_modest_sizes();
}

void ZipReader::expect_modest_sizes() const {
  // Stored entries count too, since they can overlap.
  const uint64_t most = limits::most_inflated(archive_.size());
  uint64_t total = 0;
  for (const auto& [name, entry] : entries_) {
    check(entry.size <= most - total,
          "the zip archive of {} bytes would inflate to more than the limit of {}; if you trust it, zip it again "
          "without compression",
          archive_.size(), most);
    total += entry.size;
  }
}

void ZipReader::read_directory() {
  constexpr size_t kLongestTail = 22 + 0xffff;
  const size_t tail = archive_.size() - std::min(archive_.size(), kLongestTail);
  const size_t found = archive_.view().substr(tail).rfind("PK\x05\x06");
  check(found != std::string_view::npos && archive_.size() - tail - found >= 22,
        "the zip archive has no directory, so the file is truncated; download or save it again");

  const size_t end = tail + found;
  uint64_t count = archive_.load<uint16_t>(end + 10);
  uint64_t offset = archive_.load<uint32_t>(end + 16);
  if (end >= 20 && archive_.load<uint32_t>(end - 20) == kZip64Locator) {
    const Bytes record = archive_.slice(archive_.load<uint64_t>(end - 12), 56);
    count = record.load<uint64_t>(32);
    offset = record.load<uint64_t>(48);
  }
  for (uint64_t i = 0; i < count; ++i) offset = read_directory_entry(offset);
}

uint64_t ZipReader::read_directory_entry(uint64_t offset) {
  const Bytes header = archive_.slice(offset, 46);
  check(header.load<uint32_t>(0) == kDirectoryEntry, "the zip directory is not where it should be, so {}", kDamaged);
  check((header.load<uint16_t>(8) & 1) == 0, "the zip archive is encrypted; unzip it first");
  Entry entry{.method = header.load<uint16_t>(10),
              .checksum = header.load<uint32_t>(16),
              .size = header.load<uint32_t>(24),
              .stored_size = header.load<uint32_t>(20),
              .header_offset = header.load<uint32_t>(42)};
  const Bytes name = archive_.slice(offset + 46, header.load<uint16_t>(28));
  const Bytes extra = archive_.slice(offset + 46 + name.size(), header.load<uint16_t>(30));

  for (uint64_t field = 0; field + 4 <= extra.size(); field += 4 + extra.load<uint16_t>(field + 2)) {
    if (extra.load<uint16_t>(field) != 1) continue;
    uint64_t next = field + 4;
    for (uint64_t* wide : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*wide != kSeeZip64) continue;
      *wide = extra.load<uint64_t>(next);
      next += 8;
    }
  }
  const std::string path = normal_name(name.view());
  const bool is_file = !path.empty() && !path.ends_with('/') && !is_desktop_litter(path);
  // An entry that was appended under an old name replaces the old one.
  if (is_file && entries_.insert_or_assign(path, entry).second) names_.push_back(path);
  return offset + 46 + name.size() + extra.size() + header.load<uint16_t>(32);
}

std::optional<std::string> ZipReader::folder_holding(FunctionRef<bool(std::string_view)> is_mark) const {
  std::map<int64_t, std::set<std::string_view>> by_depth;
  for (const std::string_view name : names_) {
    const size_t start = name.rfind('/') + 1;
    if (is_mark(name.substr(start))) by_depth[std::ranges::count(name, '/')].insert(name.substr(0, start));
  }
  if (by_depth.empty()) return std::nullopt;
  const std::set<std::string_view>& outermost = by_depth.begin()->second;
  check(outermost.size() == 1, "the zip archive holds several models ({}, {}); unzip it and choose one",
        *outermost.begin(), *outermost.rbegin());
  return std::string(*outermost.begin());
}

Bytes ZipReader::read(std::string_view name) const {
  const auto found = entries_.find(name);
  check(found != entries_.end(), "the archive has no entry \"{}\"", name);
  const Entry& entry = found->second;
  const auto read_entry = [&] {
    const Bytes header = archive_.slice(entry.header_offset, 30);
    check(header.load<uint32_t>(0) == kLocalHeader, "it has no header, so {}", kDamaged);
    check(entry.method == kStored || entry.method == kDeflated,
          "compression method {} is not supported; zip it again with Deflate or without compression", entry.method);
    const uint64_t start = entry.header_offset + 30 + header.load<uint16_t>(26) + header.load<uint16_t>(28);
    Bytes contents = archive_.slice(start, entry.stored_size);
    if (entry.method == kDeflated) contents = inflated(contents, entry.size);
    check(contents.size() == entry.size, "its two sizes differ, so {}", kDamaged);
    // PyTorch can be told to skip checksums, and then writes zero.
    check(entry.checksum == 0 || checksum_of(contents.view(), contents.owner()) == entry.checksum,
          "its checksum (CRC-32) is wrong, so {}", kDamaged);
    return contents;
  };
  return with_context([&] { return fmt::format("zip entry \"{}\"", name); }, read_entry);
}

void ZipWriter::add(std::string_view name, std::string_view contents) {
  check(file_.position() + name.size() + contents.size() + 30 < kSeeZip64 && count_ < 0xffff && name.size() < 0xffff,
        "the results do not fit in a zip archive of 4 GB");
  constexpr uint16_t kVersion = 20;
  constexpr uint16_t kUtf8Names = 1 << 11;
  constexpr uint16_t kFirstDay = 0x21;
  std::string shared;
  for (const uint16_t field : {kVersion, kUtf8Names, kStored, uint16_t{0}, kFirstDay}) append_bytes(shared, field);
  append_bytes(shared, checksum_of(contents));
  append_bytes(shared, static_cast<uint32_t>(contents.size()));
  append_bytes(shared, static_cast<uint32_t>(contents.size()));
  append_bytes(shared, static_cast<uint16_t>(name.size()));
  append_bytes(shared, uint16_t{0});

  append_bytes(directory_, kDirectoryEntry);
  append_bytes(directory_, kVersion);
  directory_ += shared;
  directory_.append(10, '\0');  // comment, disk and attributes
  append_bytes(directory_, static_cast<uint32_t>(file_.position()));
  directory_ += name;
  ++count_;

  std::string header;
  append_bytes(header, kLocalHeader);
  file_.write(header.append(shared).append(name));
  file_.write(contents);
}

void ZipWriter::close() {
  std::string end;
  append_bytes(end, kEndRecord);
  append_bytes(end, uint32_t{0});
  append_bytes(end, count_);
  append_bytes(end, count_);
  append_bytes(end, static_cast<uint32_t>(directory_.size()));
  append_bytes(end, static_cast<uint32_t>(file_.position()));
  append_bytes(end, uint16_t{0});
  file_.write(directory_);
  file_.write(end);
  file_.close();
}

}  // namespace transom
