#include "driver/labels.h"

#include <algorithm>

#include "formats/model_file.h"
#include "support/error.h"
#include "io/foreign_files.h"
#include "support/limits.h"
#include "support/utf8.h"

namespace transom {
namespace {

/// Half of a surrogate pair that stands alone gives invalid UTF-8.
std::string from_utf16(const Bytes& file) {
  const bool swapped = file.load<uint16_t>(0) != 0xfeff;
  const auto unit = [&](size_t at) -> char32_t {
    const auto stored = file.load<uint16_t>(at);
    return swapped ? static_cast<uint16_t>(stored << 8 | stored >> 8) : stored;
  };
  std::string text;
  for (size_t at = 2; at < file.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0xd800 >> 10 && unit(at + 2) >> 10 == 0xdc00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

std::vector<std::string> labels_in(const Bytes& file) {
  expect_downloaded(file);
  check(file.size() <= limits::kLabelBytes, "it is larger than the limit of {} bytes for labels", limits::kLabelBytes);
  const bool is_utf16 = file.view().starts_with("\xff\xfe") || file.view().starts_with("\xfe\xff");
  std::string text = is_utf16 ? from_utf16(file) : std::string(without_byte_order_mark(file.view()));
  check(is_text(text), "it is not UTF-8 text; save it as that, with a label on each line");
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> labels;
  for (const std::string_view line : split(text, "\n")) {
    if (!trim(line).empty()) labels.emplace_back(trim(line));
  }
  check(!labels.empty(), "it has no labels; put one on each line");
  return labels;
}

}  // namespace

std::vector<std::string> read_labels(const std::filesystem::path& path) {
  std::vector<std::string> labels;
  in_file(path, [&] { labels = labels_in(Bytes::map(path)); });
  return labels;
}

}  // namespace transom
