#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace transom {

/// The lines of a text file that are not blank, trimmed. It is UTF-8, or UTF-16 with a byte order mark.
std::vector<std::string> read_labels(const std::filesystem::path& path);

}  // namespace transom
