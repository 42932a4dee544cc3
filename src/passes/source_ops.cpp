#include "passes/source_ops.h"

#include <algorithm>

#include "base/error.h"

namespace transom {

void UnsupportedOps::add(Location location) {
  const auto known = std::ranges::find_if(found_, [&](const auto& entry) { return entry.first.op == location.op; });
  ++(known != found_.end() ? *known : found_.emplace_back(std::move(location), 0)).second;
}

void UnsupportedOps::expect_none(std::string_view advice) const {
  std::string lines;
  for (const auto& [first, count] : found_) {
    lines += count == 1 ? fmt::format("  {}\n", first) : fmt::format("  {} ({} times in all)\n", first, count);
  }
  check(found_.empty(), "these ops are not supported:\n{}{}", lines, advice);
}

}  // namespace transom
