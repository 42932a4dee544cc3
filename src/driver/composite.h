// Lets a PyTorch op be defined by MIL's ops, which neither format can do by itself.
#pragma once

#include <functional>
#include <variant>

#include "formats/coreml/program/read/build.h"

namespace transom {

/// An argument of a PyTorch op, in MIL's terms: a Python number is a scalar, and a list of numbers a vector.
struct TorchOperand {
  /// Empty if it is given by position.
  std::string name;
  std::variant<std::monostate, std::string, Value, std::vector<std::optional<Value>>> value;
  /// Whether the value stands for Python numbers.
  bool is_plain = false;
};

struct TorchCall {
  /// "add_", or outside `aten`, "mine.op".
  std::string op;
  bool in_place;
  /// The file's name for the call, if it has one.
  std::string node;
  /// For messages.
  std::string place;
  std::vector<TorchOperand> operands;
};

struct TorchResults {
  /// A tensor, or a list of them, for each result in the op's schema.
  std::vector<std::variant<Value, Values>> values;
  /// The positions of the operands that PyTorch's own results may be views of.
  std::vector<size_t> viewed;
};

using Translation = std::function<TorchResults(Builder&, const TorchCall&)>;

/// For every PyTorch model that is read from now on. An empty translation removes the definition.
void define_torch_op(const std::string& name, Translation translation);

/// The elements of a short integer tensor, if they follow from the sizes of tensors.
std::optional<Shape> symbolic_contents(Value value);

}  // namespace transom
