#pragma once

#include <map>

#include "base/json.h"
#include "ir/inputs.h"

namespace transom::torch {

/// The user inputs of an exported program, with their symbolic sizes and guards.
class Pt2Inputs {
 public:
  explicit Pt2Inputs(const Json& program);

  /// A flexible size is named after the first place where it occurs, as in `image_dim2`: the file's own are arbitrary.
  const DeclaredInputs& declared() const { return declared_; }
  /// The conditions that the export relied on. Those that cannot be read are added to `warnings`.
  std::vector<Condition> guards(std::vector<std::string>& warnings) const;
  /// The range that the file states for a size, given as sympy text.
  Range range_of(std::string_view expression) const;

 private:
  Dim declare_size(const Json& size, const std::string& name);
  Range stated_range(std::string_view symbol) const;

  Json program_;
  DeclaredInputs declared_;
  std::map<std::string, Dim, std::less<>> symbols_;
};

}  // namespace transom::torch
