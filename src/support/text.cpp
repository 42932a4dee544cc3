#include "support/text.h"

#include <algorithm>
#include <charconv>

#include <utf8.h>

namespace transom {
namespace {

/// The byte length of the harmless character at the start of `text`, or 0.
size_t harmless_length(std::string_view text) {
  constexpr size_t kLongestCharacter = 4;
  const char* next = text.data();
  const char* const end = utf8::find_invalid(next, next + std::min(text.size(), kLongestCharacter));
  if (next == end) return 0;
  const char32_t code = utf8::next(next, end);
  const bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return controls || reorders ? 0 : next - text.data();
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, "\n")) lines.push_back(printable(line));
  return join(lines, "\n");
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  parts.push_back(text);
  return parts;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  return join(split(text, from), to);
}

fmt::appender PlainFormatter::write(std::string_view text, fmt::format_context& context) {
  // Not `format_to`, which Clang names differently from the GCC that built a system's fmt.
  return std::copy(text.begin(), text.end(), context.out());
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string to_identifier(std::string_view text) {
  std::string name;
  if (text.empty() || (text[0] >= '0' && text[0] <= '9')) name += "v_";
  for (const char c : text) {
    const bool legal = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    name += legal ? c : '_';
  }
  return name;
}

}  // namespace transom
