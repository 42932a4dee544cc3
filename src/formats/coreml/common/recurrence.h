#pragma once

#include "ir/ops/cells.h"

// Recurrent layers with Core ML's conventions.
namespace transom::coreml {

/// A cell's functions have no parameters, although a NeuralNetwork has fields for some. In Apple's tests, which run on
/// devices, the scaled tanh is a plain one.
enum class CellFunction : uint8_t { sigmoid, tanh, relu, hard_sigmoid, linear };

/// Empty if it is the `usual` one.
RecurrentLayer::Function cell_function(CellFunction function, CellFunction usual);

/// The outputs of one direction over [steps, batch, features], and its last states.
/// In `reverse`, the outputs stay in the order in which they were computed.
Values recurred(Builder& b, const RecurrentLayer& layer, Value x, const Values& state, bool reverse, bool every_step);

/// Joins the outputs of the two directions, each as from `recurred`.
Value both_directions(Builder& b, Value forward, Value backward);

}  // namespace transom::coreml
