#pragma once

#include <functional>

#include "support/error.h"
#include "io/folder.h"
#include "formats/violation.h"
#include "import/inputs.h"
#include "ir/program.h"

namespace transom::coreml {

struct Contents {
  bool is_program;
  Program program;
  std::vector<Violation> violations;
  /// The same model for inputs of exactly these shapes, or nothing if it does not take them.
  std::function<std::optional<Program>(const std::vector<Ints>& shapes)> read_for_shapes;
};

/// A model that cannot be read, and that breaks rules, which is often why.
class BrokenModel : public Error {
 public:
  BrokenModel(const Error& error, bool is_ml_program, std::vector<Violation> broken);

  /// Whether it is no graph at all, as with a cycle or an undefined name.
  bool is_malformed() const;

  std::string cause;
  bool is_program;
  std::vector<Violation> violations;
};

/// Reads an ML Program or a NeuralNetwork, and checks the device rules on it.
Contents read(const StoredModel& stored, const InputRequests& requests = {});

}  // namespace transom::coreml
