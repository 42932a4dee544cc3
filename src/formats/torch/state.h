// How both PyTorch readers treat a model that changes its own weights or its inputs.
#pragma once

#include <set>
#include <span>
#include <string>

#include "compose/training.h"
#include "ir/builder.h"
#include "ir/program.h"
#include "tensor/strided.h"

namespace transom::torch {

/// The buffers that the user asked to keep between calls. Each is an input and an output after the model's own.
class States {
 public:
  /// Fails if a request names none of the model's `buffers`.
  States(std::vector<StateSpec> requests, const std::vector<std::string>& buffers);

  /// Adds the inputs, after the user's. `saved` gives a buffer as the model holds it before any call.
  void add_inputs(Builder& b, FunctionRef<Tensor(const std::string&)> saved, Program& program);
  /// A buffer's value when the call starts, in its own dtype. Absent if it is not a state.
  Value initial(const std::string& buffer) const;
  /// The names that the model's own outputs cannot have.
  std::vector<std::string> with_output_names(std::vector<std::string> input_names) const;
  /// Adds the outputs, after the user's. `updated` gives a buffer's value when the call ends.
  void add_outputs(FunctionRef<Value(const std::string&)> updated, Values& outputs, Signature& signature) const;

 private:
  std::vector<StateSpec> requests_;
  std::map<std::string, Value> initial_;
};

/// Decides which of a model's tensors are variables, if it is read for training.
class TrainedWeights {
 public:
  struct Stored {
    std::string name;
    Tensor tensor;
    std::string storage;
    Layout layout;
    bool is_parameter = false;
    bool requires_gradient = false;
  };

  /// `changed` are the weights that the model writes to.
  TrainedWeights(Builder& b, const std::optional<TrainingRequest>& request, std::set<std::string> changed)
      : training(b, request), changed_(std::move(changed)) {}

  /// Absent if the tensor is a constant. Tied weights are one variable, with the name of the first.
  Value variable(const Stored& stored);
  void update(const std::string& name, Value value);

  compose::Training training;

 private:
  std::set<std::string> changed_;
  std::map<std::pair<std::string, int64_t>, Stored> by_address_;
  std::map<std::string, std::string> first_names_;
};

bool is_state(const std::vector<StateSpec>& requests, std::string_view buffer);

/// A weight that one call changes and the next one reads is state, without which later calls would be wrong.
/// `probe` is the model read again with those weights as the inputs `probed`.
void expect_no_state(const Graph& probe, std::span<const Value> probed, const std::set<std::string>& names);

std::string state_refusal(const std::set<std::string>& names);
std::string dropped_updates_warning(const std::set<std::string>& names);
std::string changed_input_warning(std::string_view input);

}  // namespace transom::torch
