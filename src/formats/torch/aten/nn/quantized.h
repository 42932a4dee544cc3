#pragma once

#include "formats/torch/aten/table.h"

namespace transom::torch {

/// The result of an op, given what it computes on floats. If its first argument is a quantized tensor, so is the
/// result.
Argument in_quantized_type(Builder& b, std::string_view name, const std::vector<NamedArgument>& arguments,
                           const Argument& result);

}  // namespace transom::torch
