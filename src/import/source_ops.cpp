#include "import/source_ops.h"

#include <algorithm>

#include "support/error.h"

namespace transom {

void UnsupportedOps::add(Location location) {
  const auto known = std::ranges::find_if(found_, [&](const auto& entry) { return entry.first.op == location.op; });
  ++(known != found_.end() ? *known : found_.emplace_back(std::move(location), 0)).second;
}

void UnsupportedOps::expect_none(std::string_view advice) const {
  std::vector<std::string> lines;
  for (const auto& [first, count] : found_) {
    lines.push_back(count == 1 ? first.str() : fmt::format("{} ({} times in all)", first, count));
  }
  check(found_.empty(), "these ops are not supported:{}\n{}", TextBlock::of(lines), TextBlock{std::string(advice)});
}

}  // namespace transom
