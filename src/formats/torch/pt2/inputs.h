#pragma once

#include <map>

#include "io/json.h"
#include "ir/builder.h"
#include "ir/inputs.h"
#include "ir/program.h"
#include "support/scanner.h"

namespace transom::torch {

/// The user inputs of an exported program, with their symbolic sizes and guards.
class Pt2Inputs {
 public:
  explicit Pt2Inputs(const Json& program);

  /// A flexible size is named after the first place where it occurs, as in `image_dim2`: the file's own are arbitrary.
  const DeclaredInputs& declared() const { return declared_; }
  /// Requires the conditions that the export relied on, and lists those among the program's assumptions that the
  /// ranges imply. One that cannot be read is an error.
  void require_guards(Builder& b, const ResolvedInputs& resolved, Program& program) const;
  /// The range that the file states for a size, given as sympy text.
  Range range_of(std::string_view expression) const;

 private:
  Dim declare_size(const Json& size, const std::string& name);
  Dim read_size(Scanner& in, const Types& types) const;
  Range stated_range(std::string_view symbol) const;

  Json program_;
  DeclaredInputs declared_;
  /// The position of each among the user's arguments, which need not all be tensors.
  Ints places_;
  std::map<std::string, Dim, std::less<>> symbols_;
};

}  // namespace transom::torch
