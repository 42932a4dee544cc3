#pragma once

#include <deque>

#include "formats/coreai/bytecode/entry.h"

namespace transom::coreai::bytecode {

/// Bytecode may hold any attribute or type as the text that MLIR prints for it. This adds such an entry and its parts
/// to `entries`, and returns it. One that only serves a debugger comes back with nothing but its kind.
const Entry& parse_entry(std::string_view text, std::deque<Entry>& entries);

}  // namespace transom::coreai::bytecode
