#pragma once

#include <optional>

#include "ir/graph.h"

namespace transom {

/// What a graph does with an integer input, which tells what values it can have.
struct InputUse {
  /// The sizes of the axes that it indexes.
  Shape limits;
  /// Whether it picks rows of a constant table, as token ids do.
  bool reads_table = false;
  /// The rows of such tables with the largest and the smallest values.
  Ints extreme_rows;
  /// If it is compared with the positions along an axis, as lengths are: the least value that leaves none masked.
  std::optional<Dim> full_length;
};

/// One for each input.
std::vector<InputUse> find_input_uses(const Graph& graph);

}  // namespace transom
