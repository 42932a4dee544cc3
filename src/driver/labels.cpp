#include <algorithm>
#include <bit>

#include <utf8.h>

#include "formats/model_file.h"
#include "io/foreign_files.h"
#include "support/error.h"
#include "support/limits.h"
#include "transom/transom.h"

namespace transom {
namespace {

constexpr std::string_view kNoText = "it is not UTF-8 text; save it as that, with a label on each line";

std::string from_utf16(const Bytes& file) {
  const bool is_swapped = file.load<uint16_t>(0) != 0xfeff;
  std::vector<uint16_t> units;
  for (size_t at = 2; at < file.size(); at += 2)
    units.push_back(std::rotl(file.load<uint16_t>(at), is_swapped ? 8 : 0));
  std::string text;
  try {
    utf8::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  } catch (const utf8::exception&) {
    fail("{}", kNoText);
  }
  return text;
}

std::vector<std::string> labels_in(const Bytes& file) {
  expect_downloaded(file);
  check(file.size() <= limits::kLabelBytes, "it is larger than the limit of {} bytes for labels", limits::kLabelBytes);
  const bool is_utf16 = file.view().starts_with("\xff\xfe") || file.view().starts_with("\xfe\xff");
  std::string text = is_utf16 ? from_utf16(file) : std::string(without_byte_order_mark(file.view()));
  check(is_text(text), "{}", kNoText);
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
