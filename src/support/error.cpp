#include "support/error.h"

#include "support/text.h"

namespace transom {

Error::Error(std::string_view message) : std::runtime_error(printable_lines(message)) {}

void detail::throw_formatted(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

void detail::throw_at(const std::string& place, const Error& error) {
  const std::string message = fmt::format("{}: {}", place, error.what());
  if (dynamic_cast<const TypeError*>(&error) != nullptr) throw TypeError(message);
  throw Error(message);
}

void detail::throw_internal(fmt::string_view format, fmt::format_args arguments) {
  throw InternalError(printable(fmt::vformat(format, arguments)) + "; this is a bug in Transom, so please report it");
}

}  // namespace transom
