#pragma once

#include <map>

#include "formats/coreml/rules/rules.h"

namespace transom::coreml {

/// What the file says of one value.
struct Definition {
  const MilType* type;
  /// Null for an input.
  const Operation* producer;

  const Operation* constant() const { return producer != nullptr && producer->type == "const" ? producer : nullptr; }
};

using Operands = std::map<std::string, std::vector<Definition>, std::less<>>;

/// The rules that concern a single operation.
std::vector<Violation> check_operation(std::string_view op, const Operands& operands, int version);

}  // namespace transom::coreml
