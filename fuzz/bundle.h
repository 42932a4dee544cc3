#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom::fuzz {

struct Entry {
  std::string name;
  std::string contents;
};

/// Several files as one input, each after a line `@@ name`. Unlike in a zip archive, no checksum or offset has to
/// follow a mutation.
using Bundle = std::vector<Entry>;

/// Any bytes are a bundle. Those before the first name are an entry without one.
Bundle unpack(std::string_view bytes);
std::string pack(const Bundle& bundle);

}  // namespace transom::fuzz
