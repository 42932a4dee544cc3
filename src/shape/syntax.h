#pragma once

#include <string_view>

#include "shape/condition.h"
#include "support/function_ref.h"
#include "support/scanner.h"

// Sizes and conditions are written and read in Python's syntax: `+ - * // % **`, `min`, `max`, comparisons,
// `and`, `or` and `not`.
namespace transom {

/// Gives the size that a name stands for. It may read further from the scanner, for names such as `x.size()[0]`.
using NameReader = FunctionRef<Dim(std::string_view name, Scanner& in)>;

Dim parse_dim(Scanner& in, NameReader read_name);
Condition parse_condition(Scanner& in, NameReader read_name);
/// "64..1024", or "2.." without an upper bound.
Range parse_range(Scanner& in);

}  // namespace transom
