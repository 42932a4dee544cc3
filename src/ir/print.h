#pragma once

#include <string>

#include "ir/graph.h"

namespace transom {

/// The text form, which `parse_graph` reads back. Constants above `most_elements` are abbreviated, and then it cannot.
///
///     sizes n: 1..64
///     (v0: f32[n, 3]) {
///       require n % 2 == 0;
///       v1: f32[3, n] = transpose(v0, perm=[1, 0]);
///       return v1
///     }
std::string print(const Graph& graph, int64_t most_elements = 64);

}  // namespace transom
