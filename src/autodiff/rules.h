#pragma once

#include "ir/builder.h"

// The gradients of single ops. A cotangent is the gradient of the loss with respect to a value, and has its type.
namespace transom::backward {

/// What a rule gets in order to build the cotangent of one operand of a node.
struct GradientContext {
  Builder& b;
  const Node& node;
  /// One for each result. Of several, some may be absent.
  const Values& cotangents;
  size_t position;

  Value cotangent() const { return cotangents[0]; }
  Value operand() const { return node.inputs[position]; }
  Value input(size_t index) const { return node.inputs[index]; }
  Value result() const { return node.result(); }
};

/// Its result may be absent for zero, and may have axes that the operand was broadcast along.
using Rule = Value (*)(const GradientContext&);
using Rules = std::vector<std::pair<const OpDefinition*, Rule>>;

/// The row of a table for a function of an op's attributes and the question.
template <class T, Value (*kGradient)(const T&, const GradientContext&)>
Rules::value_type rule() {
  return {&definition_of<T>,
          [](const GradientContext& context) { return kGradient(*context.node.op.as<T>(), context); }};
}

Rules elementwise_rules();
Rules array_rules();
Rules layer_rules();

inline Value zeros_like(Builder& b, Value x) { return b.full(x.dtype(), x.shape(), 0); }

}  // namespace transom::backward
