#pragma once

#include "ir/graph.h"

namespace transom {

/// What a value is computed from.
struct Dependence {
  /// On the values of the inputs, as opposed to their sizes.
  bool on_inputs = false;
  bool on_float_inputs = false;
  bool on_weights = false;
  /// On a selection of elements by their values, which may come out empty.
  bool on_selection = false;

  /// Whether it is data, and not a position or a mask that every program computes alike.
  bool is_data() const { return on_float_inputs || on_weights; }
};

/// By the ids of the values.
std::vector<Dependence> find_dependences(const Graph& graph);

}  // namespace transom
