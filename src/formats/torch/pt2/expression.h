#pragma once

#include <string_view>

#include "formats/torch/aten/argument.h"
#include "support/scanner.h"

namespace transom::torch {

/// Gives the number that a name stands for. It may read further from the scanner, for names such as `x.size()[0]`.
using NumberReader = FunctionRef<Argument(std::string_view name, Scanner& in)>;

/// Reads a guard as PyTorch prints it: Python, with ints, floats and a few functions. Arithmetic on floats that is not
/// exact is built as nodes, and the condition then has a symbol that they define.
Condition read_guard(Builder& b, std::string_view text, NumberReader read_name);

}  // namespace transom::torch
