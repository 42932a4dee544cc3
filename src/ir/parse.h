#pragma once

#include <string_view>

#include "ir/graph.h"

namespace transom {

/// Reads the text form that `print` writes. The types of results and attributes at their default may be left out,
/// and so may the `sizes` line: a symbol without a range is 1 or more.
Graph parse_graph(std::string_view text);

}  // namespace transom
