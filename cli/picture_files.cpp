#include "picture_files.h"

#include <algorithm>
#include <optional>

#include "base/checksum.h"
#include "base/error.h"
#include "base/foreign_files.h"

namespace transom::cli {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPng = "\x89PNG";
constexpr std::string_view kJpeg = "\xff\xd8\xff";
constexpr int kUpright = 1;

uint32_t number_at(const Bytes& bytes, uint64_t offset, size_t width, bool big_endian = true) {
  const std::string_view digits = bytes.slice(offset, width).view();
  uint32_t value = 0;
  for (size_t i = 0; i < width; ++i) value = value << 8 | static_cast<uint8_t>(digits[big_endian ? i : width - 1 - i]);
  return value;
}

/// Exif is laid out as a TIFF file, whose first directory has entries of a tag, a type, a count and a value.
int orientation_in(const Bytes& exif) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kShort = 3;
  constexpr uint64_t kEntrySize = 12;
  const auto number = [&](uint64_t offset, size_t width) {
    return number_at(exif, offset, width, exif.view().starts_with("MM"));
  };
  try {
    const uint64_t directory = number(4, 4);
    for (uint64_t i = 0; i < number(directory, 2); ++i) {
      const uint64_t entry = directory + 2 + i * kEntrySize;
      if (number(entry, 2) != kOrientationTag) continue;
      const uint32_t value = number(entry + 8, number(entry + 2, 2) == kShort ? 2 : 4);
      return value >= 1 && value <= 8 ? static_cast<int>(value) : kUpright;
    }
  } catch (const Error&) {
    // Editors do leave broken Exif behind, and viewers then show the picture as it is stored.
  }
  return kUpright;
}

void expect_whole(bool holds) { check(holds, "the picture is truncated; {}", kFetchAgain); }

/// A chunk is a length, a type, data and a checksum.
int check_png(const Bytes& file) {
  int orientation = kUpright;
  for (uint64_t at = 8;;) {
    expect_whole(at + 12 <= file.size() && at + 12 + number_at(file, at, 4) <= file.size());
    const Bytes chunk = file.slice(at + 4, uint64_t{4} + number_at(file, at, 4));
    const std::string_view type = chunk.view().substr(0, 4);
    const bool is_needed = type[0] <= 'Z' || type == "eXIf";
    check(!is_needed || checksum_of(chunk.view()) == number_at(file, at + 4 + chunk.size(), 4),
          "a checksum is wrong, so the picture is damaged; {}", kFetchAgain);
    if (type == "eXIf") orientation = orientation_in(chunk.slice(4, chunk.size() - 4));
    if (type == "IEND") return orientation;
    at += chunk.size() + 8;
  }
}

/// Up to the first scan, a segment is 0xff, a type, a length and data. After it, the end marker cannot occur by chance.
int check_jpeg(const Bytes& file) {
  constexpr uint8_t kExif = 0xe1;
  constexpr uint8_t kStartOfScan = 0xda;
  constexpr std::string_view kExifMark = "Exif\0\0"sv;
  std::optional<int> orientation;
  for (uint64_t at = 2;;) {
    at = file.view().find_first_not_of('\xff', file.view().find('\xff', at));
    expect_whole(at != std::string_view::npos && at + 3 <= file.size() &&
                 at + 1 + number_at(file, at + 1, 2) <= file.size());
    const auto type = file.load<uint8_t>(at);
    const Bytes data = file.slice(at + 3, std::max(number_at(file, at + 1, 2), 2U) - 2);
    at += 3 + data.size();
    if (type == kExif && !orientation && data.view().starts_with(kExifMark))
      orientation = orientation_in(data.slice(kExifMark.size(), data.size() - kExifMark.size()));
    if (type != kStartOfScan) continue;
    expect_whole(file.view().find("\xff\xd9", at) != std::string_view::npos);
    return orientation.value_or(kUpright);
  }
}

}  // namespace

bool is_picture_file(const Bytes& file) { return file.view().starts_with(kPng) || file.view().starts_with(kJpeg); }

int check_picture(const Bytes& file) { return file.view().starts_with(kPng) ? check_png(file) : check_jpeg(file); }

}  // namespace transom::cli
