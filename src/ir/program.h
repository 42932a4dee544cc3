#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "shape/bindings.h"

namespace transom {

/// How a graph is called. It stays the same while passes replace the graph.
struct Signature {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// A value for every symbol of the inputs, where the model names one.
  Bindings default_sizes;
};

/// A whole model, as a reader returns it.
struct Program {
  Graph graph;
  Signature signature;
  /// Inputs that the file carries as an example: one for each input, or none.
  Tensors samples;
  std::vector<std::string> warnings;
};

}  // namespace transom
