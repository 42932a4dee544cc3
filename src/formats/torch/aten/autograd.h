#pragma once

#include "formats/torch/aten/table.h"

// Where PyTorch's gradients stop. None of this has an effect unless a model is read for training.
namespace transom::torch {

/// A view through which no gradient passes, either way.
TensorRef detached_view(Builder& b, const TensorRef& tensor);

/// False in a training step under `no_grad`, and in any other reading.
bool records_gradients(const Builder& b);
/// Returns what it was before.
bool set_records_gradients(Builder& b, bool records);

/// What an op gives in the present mode. Under `no_grad` it is detached, unless it is one of the arguments.
Argument in_gradient_mode(Builder& b, const Argument& result, const std::vector<NamedArgument>& arguments);

/// The tensor as its users are to see it, once the model has given it a name that a session may ask for.
TensorRef named_tensor(Builder& b, const std::string& name, const TensorRef& tensor);

}  // namespace transom::torch
