#pragma once

#include <optional>

#include "ir/program.h"

namespace transom {

/// The tensor as an input of this type takes it. It is cast, as Core ML does; a complex tensor becomes pairs of
/// reals, and a scalar a vector, if that is what the input is. A value that the cast would change is an error.
Tensor conform(const Tensor& tensor, const Type& type);

/// Fails if the model has enumerated shapes, and these inputs are not among them.
void expect_enumerated(const Program& program, const Tensors& inputs);

/// All the inputs, with its default for each optional one that is missing. Any other that is missing is an error.
Tensors with_defaults(const Program& program, const std::vector<std::optional<Tensor>>& given);

/// For each input, its tensor among `given`, conformed. An unnamed tensor goes by its position.
/// An unknown or repeated name is an error.
std::vector<std::optional<Tensor>> arrange(const Program& program, const NamedTensors& given);

}  // namespace transom
