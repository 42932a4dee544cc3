#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/ops/sources.h"
#include "shape/bindings.h"
#include "transom/options.h"

namespace transom {

constexpr std::string_view kMainFunction = "main";

/// A state is an input, and this output is its value for the next call.
inline std::string updated_state_name(const std::string& state) { return state + "_updated"; }

/// How a graph is called. It stays the same while passes replace the graph.
struct Signature {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// A value for every symbol of the inputs, where the model names one.
  Bindings default_sizes;

  /// The inputs and outputs that are images, by position.
  std::map<size_t, ColorLayout> input_images;
  std::map<size_t, ColorLayout> output_images;
  /// If there are any, the only sizes that the model takes.
  std::vector<Bindings> enumerated_sizes;
  /// Further functions to write, by name: the same graph with some of its sizes fixed. One with the name of the
  /// function itself takes its place.
  std::map<std::string, Bindings> fixed_functions;
  /// What the source assumed of its input sizes. Where their ranges imply one of these, it is no guard of the graph,
  /// and a format without ranges still has to check it.
  std::vector<Condition> assumptions;
  std::optional<Classes> classes;
  /// This many inputs at the end are states, and as many outputs at the end are their values for the next call.
  size_t state_count = 0;
  /// By position, the optional inputs, with the value of all elements of one that is left out.
  std::map<size_t, double> input_defaults;
  /// By position, the inputs that stand for random draws.
  std::map<size_t, Distribution> noise_inputs;
};

/// A tensor that a model keeps from one training step to the next.
struct TrainedTensor {
  std::string name;
  Tensor value;
  /// Whether the model means it to follow its gradient.
  bool is_trained = false;
  /// The position of its next value among the graph's outputs, if the model itself changes it.
  std::optional<size_t> update;
};

/// A whole model, as a reader returns it.
struct Program {
  Graph graph;
  Signature signature;
  /// Inputs that the file carries as an example: one for each input, or none.
  Tensors samples;
  std::vector<std::string> warnings;

  // Only of a model that is read for training, whose graph has further outputs after those of the signature.
  /// By the numbers of their `Variable` nodes.
  std::vector<TrainedTensor> weights;
  /// The position among the graph's outputs of each tensor that was asked for.
  std::map<std::string, size_t> named_tensors;
};

}  // namespace transom
