// MIL's ops for code that calls them directly. There is no file, so types are inferred and defaults supplied.
#pragma once

#include <map>
#include <variant>

#include "ir/builder.h"

namespace transom::coreml::mil {

using Parameters = std::map<std::string, std::variant<Values, std::string>>;

/// Operands that have to share a dtype are promoted. Constants and scalars follow the tensors beside them.
Values build_op(Builder& b, const std::string& type, Parameters parameters);

/// Those that `build_op` takes: all that work on tensors alone.
std::vector<std::string> buildable_ops();

/// The elements of a value that follows from constants and fixed sizes in a few steps.
std::optional<Tensor> known_contents(Value value);

}  // namespace transom::coreml::mil
