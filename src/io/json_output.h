#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace transom {

/// Its objects keep their members in the order in which they are added, and a number that is not finite is null.
using JsonOutput = nlohmann::ordered_json;

/// On one line and in ASCII, so that no text from a model can act on a terminal.
inline std::string json_text(const JsonOutput& json) {
  return json.dump(-1, ' ', true, JsonOutput::error_handler_t::replace);
}

}  // namespace transom
