// The weights of a model, each seen as a matrix, and the ways in which compression changes the layers that read them.
#pragma once

#include "ir/ops/quantize.h"
#include "ir/program.h"

namespace transom::compression {

/// One function of the model that is compressed.
struct Function {
  std::string name;
  Program program;
  /// The inputs to calibrate with, and those that only the measurement of the result sees.
  std::vector<Tensors> fitting;
  std::vector<Tensors> held_out;
};

struct Reader {
  size_t function;
  const Node* node;
  /// Whether it always runs, so that its operand can be watched.
  bool is_at_top_level;

  bool looks_up() const;
  size_t weight_position() const { return looks_up() ? 0 : 1; }
};

struct Weight {
  std::string name;
  Tensor value;
  std::vector<Reader> readers;
  /// Empty, or the order of the axes in which it is the matrix.
  Ints permutation;
  /// A row gives one output channel, or is one entry of a table.
  int64_t rows = 0;
  int64_t columns = 0;
  /// So many neighbouring columns belong to one input channel.
  int64_t taps = 1;
  /// Why its own elements stay as they are. Empty if they do not.
  std::string skipped_because;

  /// In float32.
  Tensor matrix() const;
};

/// Weights that several layers or functions share are listed once.
std::vector<Weight> find_weights(const std::vector<Function>& functions, const Goal& goal);

/// The axis of a layer's operand, and of its result, that holds the channels.
int64_t channel_axis_of(const Node& layer);
/// Whether it is a convolution over an image or a signal, as opposed to a product at each position of a sequence.
bool is_spatial(const Node& layer);

/// What is done to all layers that read one weight. What is empty stays.
struct Change {
  std::optional<Tensor> weight;
  /// One for each input channel. They multiply the operand.
  std::vector<float> input_gains;
  /// One for each output channel: the bias becomes `bias * gain + shift`.
  std::vector<float> bias_gains;
  std::vector<float> bias_shifts;
  std::optional<FakeQuantize> input;
  /// Of its activated result.
  std::optional<FakeQuantize> output;
};

/// A layer's result, or that of the ReLU or clamp which alone reads it.
class ActivatedResults {
 public:
  explicit ActivatedResults(const Graph& graph);
  Value operator()(const Node& layer) const;

 private:
  Values activations_;
};

/// A function's graph, with one of `changes` for each of `weights`.
Graph with_changes(const std::vector<Function>& functions, size_t function, const std::vector<Weight>& weights,
                   const std::vector<Change>& changes);

}  // namespace transom::compression
