#include "transforms/size_conditions.h"

namespace transom {

Value truth_of(Builder& b, const Condition& condition) {
  const Dim bound = -condition.difference().constant_term();
  const Value left = b.scalar(DType::i64, bound);
  const Value right = b.scalar(DType::i64, condition.difference() + bound);
  switch (condition.relation()) {
    case Condition::Relation::zero: return b.equal(left, right);
    case Condition::Relation::nonzero: return b.not_equal(left, right);
    case Condition::Relation::nonnegative: break;
  }
  return b.less_equal(left, right);
}

std::optional<Condition> condition_of(Value truth) {
  const Node& node = truth.node();
  if (const std::optional<double> fixed = scalar_of(truth)) return not_equal(*fixed != 0 ? 1 : 0, 0);
  if (node.op.as<Reshape>() != nullptr) return condition_of(node.inputs[0]);
  if (node.op == Unary{UnaryFn::logical_not}) {
    const std::optional<Condition> inner = condition_of(node.inputs[0]);
    return inner ? std::optional(negation(*inner)) : std::nullopt;
  }
  Shape sizes;
  for (const Value input : node.inputs) {
    const std::optional<Shape> known = sizes_of(input);
    if (!known || known->size() != 1) return std::nullopt;
    sizes.push_back(known->front());
  }
  if (node.op.as<Cast>() != nullptr) return not_equal(sizes[0], 0);
  if (node.op == Binary{BinaryFn::equal}) return equal(sizes[0], sizes[1]);
  if (node.op == Binary{BinaryFn::not_equal}) return not_equal(sizes[0], sizes[1]);
  if (node.op == Binary{BinaryFn::less}) return less(sizes[0], sizes[1]);
  if (node.op == Binary{BinaryFn::less_equal}) return less_equal(sizes[0], sizes[1]);
  return std::nullopt;
}

}  // namespace transom
