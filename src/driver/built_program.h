#pragma once

#include <memory>

#include "ir/builder.h"
#include "ir/inputs.h"
#include "ir/program.h"

namespace transom {

/// A model that code builds, in place of a file. Copies share it.
class BuiltProgram {
 public:
  /// Takes the inputs, and gives the outputs with their names.
  using Body = FunctionRef<std::vector<std::pair<std::string, Value>>(Builder&, const Values&)>;

  /// Every input has a name, a shape and a dtype, and every named size is among `sizes`. `body` is run once, here.
  BuiltProgram(const std::vector<InputSpec>& inputs, const std::vector<SizeSpec>& sizes, Body body);

  /// As a file's reader would.
  Program read(const InputRequests& requests) const;
  /// The graph's text form.
  std::string str() const;

 private:
  DeclaredInputs inputs_;
  std::vector<std::string> output_names_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace transom
