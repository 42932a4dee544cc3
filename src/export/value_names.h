#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/program.h"

namespace transom {

/// Unique names for the values of a file being written. A value is named after its label where it has one.
class ValueNames {
 public:
  /// Inputs and outputs get the signature's names, which must be distinct. Nothing else gets a `reserved` one.
  ValueNames(const Graph& graph, const Signature& signature, std::span<const std::string_view> reserved = {});

  /// The name under which a node is to write a result, or a region to declare a parameter.
  const std::string& define(Value value);
  /// Makes `value` another word for a name that exists.
  void alias(Value value, std::string name) { names_[value.id()] = std::move(name); }
  const std::string& operator[](Value value) const { return names_[value.id()]; }

  /// A name for a value that only the file has. It cannot be taken for a label.
  std::string temporary(std::string_view hint);

 private:
  std::vector<std::string> names_;
  std::unordered_set<std::string> taken_;
  int temporaries_ = 0;
};

}  // namespace transom
