#pragma once

#include <deque>

#include "export/size_arithmetic.h"
#include "formats/coreai/write/function_builder.h"
#include "ir/program.h"

namespace transom::coreai {

ValueType stored_type(const Type& type);

/// Writes a legal graph as one function.
class Emitter : public FunctionBuilder, public BasicSizeArithmetic<ValueId> {
 public:
  /// The composites that the function calls are added to `composites`. Without that, it is one itself.
  Emitter(Function& function, const Graph& graph, std::deque<Function>* composites);

  void emit_function(const Signature& signature);

  std::deque<Function>* composites() const { return composites_; }
  ValueId operator[](Value value) const { return ids_[value.id()]; }
  ValueIds operands(const Node& node) const;
  /// Says what a node's one result is.
  void finish(const Node& node, ValueId result);
  /// Writes the op that gives it.
  void finish(const Node& node, std::string_view name, ValueIds operands, std::string_view mode = {});
  /// Writes a branch or a loop.
  void finish_with_regions(const Node& node);

  /// `vector`, for the ops that want their sizes unsigned.
  ValueId unsigned_vector(const Shape& sizes);
  ValueId emit_binary(BinaryFn fn, const ValueId& x, const ValueId& y, bool nonnegative) override;

 private:
  ValueIds emit_region(const Region& region, const ValueIds& arguments);
  /// `x` in a type that differs at most in which sizes are fixed.
  ValueId retyped(ValueId x, const ValueType& wanted);
  ValueId from_image(ValueId image);
  ValueId to_image(ValueId planes, ColorLayout layout);

  ValueId emit_literal(const Tensor& value) override { return constant(value, storage_of(value.dtype())); }
  ValueId emit_shape(const ValueId& tensor, int /*rank*/) override { return cast(shape_of(tensor), Element::s32); }
  ValueId emit_element(const ValueId& vector, int64_t index) override { return part(vector, index, index + 1); }
  ValueId emit_concat(const ValueIds& parts, int /*length*/) override { return concat(parts); }

  Function& function_;
  const Graph& graph_;
  std::deque<Function>* composites_;
  /// By the ids of the graph's values.
  ValueIds ids_;
};

}  // namespace transom::coreai
