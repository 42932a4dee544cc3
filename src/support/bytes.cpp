#include "support/bytes.h"

#include "support/error.h"

namespace transom {

Bytes::Bytes(std::string contents) {
  auto owned = std::make_shared<const std::string>(std::move(contents));
  view_ = *owned;
  owner_ = std::move(owned);
}

std::string_view Bytes::checked_view(uint64_t offset, uint64_t length) const {
  check(offset <= size() && length <= size() - offset,
        "the data is truncated or damaged: {} bytes are wanted at offset {} of {}; {}", length, offset, size(),
        kFetchAgain);
  return view_.substr(offset, length);
}

Bytes Bytes::slice(uint64_t offset, uint64_t length) const {
  Bytes part = *this;
  part.view_ = checked_view(offset, length);
  return part;
}

std::filesystem::path path_inside(const std::filesystem::path& folder, std::string_view relative) {
  const auto path = std::filesystem::path(relative).lexically_normal();
  const bool inside = !path.empty() && path.is_relative() && *path.begin() != "..";
  check(inside && relative.find('\0') == std::string_view::npos,
        "the path \"{}\" leaves the model's folder; if you trust it, save the model again with its data beside it",
        relative);
  return folder / path;
}

}  // namespace transom
