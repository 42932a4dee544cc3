#include "fuzz/bundle.h"

#include "support/text.h"

namespace transom::fuzz {
namespace {

constexpr std::string_view kMark = "\n@@ ";

}  // namespace

Bundle unpack(std::string_view bytes) {
  const std::vector<std::string_view> parts = split(bytes, kMark);
  Bundle bundle{{"", parts.empty() ? "" : std::string(parts[0])}};
  for (size_t i = 1; i < parts.size(); ++i) {
    const size_t end = parts[i].find('\n');
    if (end != std::string_view::npos)
      bundle.push_back({std::string(parts[i].substr(0, end)), std::string(parts[i].substr(end + 1))});
  }
  return bundle;
}

std::string pack(const Bundle& bundle) {
  std::string bytes;
  for (const auto& [name, contents] : bundle) {
    if (!name.empty()) bytes.append(kMark).append(name).push_back('\n');
    bytes += contents;
  }
  return bytes;
}

}  // namespace transom::fuzz
