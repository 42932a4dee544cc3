#pragma once

#include <string>
#include <vector>

namespace transom::testing {

/// A small graph in the text form, with the stated type of its result.
struct OpSample {
  std::string text;
  /// No writer has to take it.
  bool is_for_training = false;
};

/// At least one for every op. Each is a test of the op's type rule, its text form, its decomposition, and its way
/// through every writer and reader.
const std::vector<OpSample>& op_samples();

}  // namespace transom::testing
