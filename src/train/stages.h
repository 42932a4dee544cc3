#pragma once

#include "ir/program.h"
#include "train/stage.h"
#include "transom/training.h"

// The graphs of a session. Each takes a program that was read for training, in which weights are variables.
namespace transom::train {

/// The type in which a session holds a weight. Half precision would round small updates away.
Type held_type(const TrainedTensor& weight);

/// Runs the model and its loss backward too. With `applies`, the same graph updates the weights. Otherwise it gives
/// their gradients, as the first terms of their sums.
SlotGraph build_step(const Program& program, const TrainingOptions& options, bool has_probabilities, bool applies);

/// Updates the weights by the sums of gradients in `state`.
SlotGraph build_update(const Slots& state, const TrainingOptions& options);

/// Runs the model, and its loss if the options have one.
SlotGraph build_evaluation(const Program& program, const TrainingOptions& options, bool has_probabilities);

/// An ordinary program, with the weights in `state` as its constants.
Program with_weights(const Program& program, const Slots& state);

}  // namespace transom::train
