#pragma once

#include <span>

#include "ir/graph.h"
#include "support/error.h"

namespace transom {

/// What an op's `types` function sees: the operands, and ways to demand things of them.
class TypeRule {
 public:
  TypeRule(Builder& builder, const Node& node) : builder_(builder), node_(node) {}

  size_t input_count() const { return node_.inputs.size(); }
  const Type& input(size_t index) const;
  const std::vector<const Region*>& regions() const { return node_.regions; }

  void expect_inputs(size_t least, size_t most) const;
  /// The one operand.
  const Type& only_input() const;
  /// Checks that the operands from `first` on share a dtype.
  DType common_dtype(size_t first = 0) const;
  static void expect_axis(int64_t axis, const Type& type);
  /// Checks that `axes` lie in the type and ascend.
  static void expect_axes(const Ints& axes, const Type& type);
  static void expect_kind(DType dtype, DKind least, DKind most);

  /// Fails if the condition cannot hold, and records a guard if it might not.
  void require(const Condition& condition, std::string_view what);
  /// Requires two sizes to be equal, and returns the simpler.
  Dim unify(const Dim& a, const Dim& b);
  Shape unify(const Shape& a, const Shape& b);
  Shape broadcast(const Shape& a, const Shape& b);

 private:
  Builder& builder_;
  const Node& node_;
};

}  // namespace transom
