#pragma once

#include <map>

#include "ir/builder.h"
#include "runtime/executor.h"

namespace transom::train {

/// Tensors by the names of their slots, such as "weight/conv1.bias".
using Slots = std::map<std::string, Tensor>;

// The beginnings of the names of slots. The first four kinds last from step to step, and are in checkpoints.
inline const std::string kWeight = "weight/";
inline const std::string kOptimizerState = "optimizer/";
inline const std::string kGradientSum = "gradient_sum/";
/// Above 0 if a weight that is only read in a branch has been read since the last update.
inline const std::string kReads = "reads/";
inline const std::string kInput = "input/";
inline const std::string kOutput = "output/";
inline const std::string kGradient = "gradient/";
// Whole names.
inline const std::string kTarget = "target";
inline const std::string kRandomKey = "random key";
inline const std::string kLoss = "loss";
/// The number of terms that the loss is the mean of.
inline const std::string kLossTerms = "loss terms";

Slots slots_under(const Slots& slots, std::string_view prefix);
void erase_under(Slots& slots, std::string_view prefix);

/// A graph that reads slots and fills slots, with the means to run it.
class SlotGraph {
 public:
  SlotGraph(const Graph& graph, std::vector<std::string> inputs, std::vector<std::string> outputs);

  /// Takes each input from `given`, or else from `kept`. Optimizer state that is in neither is zeros.
  Slots run(const Slots& given, const Slots& kept) const;
  const std::map<std::string, Type>& input_types() const { return input_types_; }

 private:
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::map<std::string, Type> input_types_;
  Executor executor_;
};

class StageBuilder {
 public:
  StageBuilder();

  /// The same slot gives the same value.
  Value read(const std::string& slot, const Type& type);
  /// Slots are computed in the order in which they are first written.
  void write(const std::string& slot, Value value);
  SlotGraph finish() &&;

  Builder b;

 private:
  std::vector<std::string> inputs_;
  std::map<std::string, Value> read_;
  std::vector<std::string> outputs_;
  std::map<std::string, Value> written_;
};

}  // namespace transom::train
