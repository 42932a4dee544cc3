#pragma once

#include <fmt/core.h>

#include "base/text.h"
#include "transom/error.h"

namespace transom {

/// Types with a `str()` member can be passed straight to `fail`, `check` and `fmt::format`.
template <class T>
concept Printable = requires(const T& value) {
  value.str().size();
};

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_formatted(format, fmt::make_format_args(arguments...));
}

template <class... Args>
void check(bool holds, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!holds) throw_formatted(format, fmt::make_format_args(arguments...));
}

/// Runs `work`. If it fails, the result of `place()` is put before the message.
template <class Place, class Work>
decltype(auto) with_context(const Place& place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place(), error.what());
  }
}

}  // namespace transom

template <transom::Printable T>
struct fmt::formatter<T, char> : transom::PlainFormatter {
  auto format(const T& value, fmt::format_context& context) const { return write(value.str(), context); }
};
