#pragma once

#include <functional>

#include "ir/inputs.h"
#include "ir/program.h"
#include "transom/training.h"

namespace transom::train {

/// A model that can be read any number of times.
struct ModelReader {
  /// For messages.
  std::string name;
  /// `requests.training` is always given. `samples` give shapes to a model that has none.
  std::function<Program(const InputRequests& requests, const NamedTensors& samples)> read;
  /// Whether it takes inputs of any shape, and has to be read anew for each.
  bool follows_samples = false;
  /// Fails if the file that the model's constants lie in has been overwritten.
  std::function<void()> expect_unchanged = [] {};
  /// Whether a PyTorch module was captured in evaluation, so that any random draw in it is meant for that too.
  bool is_in_evaluation = false;
};

/// The model in training, with the tensors that the options name, and with `is_trained` as they decide.
Program read_for_training(const ModelReader& source, const TrainingOptions& options, const NamedTensors& samples);

/// The model in evaluation, with the same weights as `trained`. `requests` may ask for further tensors.
Program read_for_evaluation(const ModelReader& source, const Program& trained, InputRequests requests,
                            const NamedTensors& samples);

/// What the options ask of the inputs, and the tensors that they name.
InputRequests requests_of(const TrainingOptions& options);

/// Fails if a pattern fits no weight, which is taken for a slip.
void expect_used(const std::vector<std::string>& patterns, const Program& program);

}  // namespace transom::train
