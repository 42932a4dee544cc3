#pragma once

#include <fmt/format.h>

#include "support/text.h"
#include "transom/error.h"

namespace transom {

/// The cure for a file that is cut short or damaged.
constexpr std::string_view kFetchAgain = "download or save it again";

/// Types with a `str()` member can be passed straight to `fail`, `check` and `fmt::format`.
template <class T>
concept Printable = requires(const T& value) {
  value.str().size();
};

/// A part of a message that keeps its line breaks. Any other string is escaped, since it may be a name from a model.
struct TextBlock {
  /// Each item on an indented line of its own.
  template <class Range>
  static TextBlock of(const Range& items) {
    TextBlock block;
    for (const auto& item : items) block.text += "\n  " + printable(fmt::format("{}", item));
    return block;
  }
  const std::string& str() const { return text; }

  std::string text;
};

/// An op was given operands that it is not defined for. That is no fault of a model if the op never runs.
class TypeError : public Error {
 public:
  using Error::Error;
};

namespace detail {

template <class T>
struct OnOneLine {
  std::string str() const { return printable(fmt::format("{}", value)); }

  const T& value;
};

/// A `const char*` is our own text, or the message of another error.
template <class T>
decltype(auto) on_one_line(const T& value) {
  if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>) {
    return OnOneLine<T>{value};
  } else {
    return (value);
  }
}

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);
/// Throws an error of the same kind, with the place before its message.
[[noreturn]] void throw_at(const std::string& place, const Error& error);
[[noreturn]] void throw_internal(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void throw_message(fmt::string_view format, const Args&... arguments) {
  throw_formatted(format, fmt::make_format_args(arguments...));
}

}  // namespace detail

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  detail::throw_message(fmt::string_view(format), detail::on_one_line(arguments)...);
}

template <class... Args>
void check(bool holds, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!holds) fail<Args...>(format, arguments...);
}

/// For what no model and no input can cause.
template <class... Args>
[[noreturn]] void fail_internally(fmt::format_string<const Args&...> format, const Args&... arguments) {
  detail::throw_internal(fmt::string_view(format), fmt::make_format_args(arguments...));
}

/// Runs `work`. If it fails, the result of `place()` is put before the message.
template <class Place, class Work>
decltype(auto) with_context(const Place& place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    detail::throw_at(fmt::format("{}", detail::on_one_line(place())), error);
  }
}

}  // namespace transom

template <transom::Printable T>
struct fmt::formatter<T, char> : transom::PlainFormatter {
  auto format(const T& value, fmt::format_context& context) const { return write(value.str(), context); }
};
