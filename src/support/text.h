#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace transom {

/// Escapes what a terminal would act on: control characters, direction overrides and invalid UTF-8.
std::string printable(std::string_view text);
/// Like `printable`, but keeps line breaks.
std::string printable_lines(std::string_view text);

std::vector<std::string_view> split(std::string_view text, std::string_view separator);
std::string_view trim(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// The integer that the whole of `text` spells.
std::optional<int64_t> parse_integer(std::string_view text);

/// `text` with every character that a C identifier cannot hold replaced.
std::string to_identifier(std::string_view text);

/// A base for formatters that take no options.
struct PlainFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static fmt::appender write(std::string_view text, fmt::format_context& context);
};

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text += gap;
    text += fmt::format("{}", item);
    gap = separator;
  }
  return text;
}

}  // namespace transom
