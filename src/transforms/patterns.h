#pragma once

#include <optional>

#include "ir/builder.h"

// Pieces for matching arithmetic that a model spells out.
namespace transom::patterns {

inline Value operand(Value x, size_t index = 0) { return x.node().inputs[index]; }
inline bool is_binary(Value x, BinaryFn fn) { return x && x.node().op == Binary{fn}; }
inline bool is_unary(Value x, UnaryFn fn) { return x && x.node().op == Unary{fn}; }

/// A value, and the constant number that an op combines it with.
struct WithNumber {
  Value value;
  double number;
};

/// For a commutative `fn`. The number adds no axes to the value.
std::optional<WithNumber> with_number(Value x, BinaryFn fn);
/// `x` as a multiple of a value, through products and quotients with numbers. It may be `x` itself, times 1.
WithNumber as_multiple(Value x);

/// The arithmetic under the root of a norm: `factor * reduce(x * x) + epsilon`, perhaps reshaped on the way.
struct SumOfSquares {
  Value x;
  Reduce reduce;
  double factor = 1;
  double epsilon = 0;
};
std::optional<SumOfSquares> as_sum_of_squares(Value value);

/// The x of softplus(x), where `op` on `last_operand` is that, or ends log(1 + exp(x)). Absent otherwise.
Value softplus_operand(const Op& op, Value last_operand);

/// The x of `select(is_nan(x), 0, x)`, or an absent value.
Value before_clearing(Value x);

/// softmax(query keyᵀ * row_factor + bias) value, in which only the bias broadcasts. The factor and the bias may be
/// absent.
struct AttentionParts {
  Value query;
  Value key;
  Value value;
  Value row_factor;
  Value bias;
  /// From the product of query and key to the product with the value.
  std::vector<const Node*> steps;
};
/// The attention that ends in `last`, if nothing else uses what lies inside it. `uses` is from `count_uses`.
std::optional<AttentionParts> as_attention(const Node& last, const std::vector<int>& uses);

/// Finds the attentions of a graph while that is copied.
class AttentionFinder {
 public:
  explicit AttentionFinder(const Graph& graph) : uses_(count_uses(graph)), copies_(graph.value_count()) {}

  /// It has to see every node in order, with the copies of its operands. The parts that it gives are copies.
  std::optional<AttentionParts> ending_in(const Node& old, const Values& inputs);

 private:
  std::vector<int> uses_;
  /// By the ids of the old values that have been operands so far.
  Values copies_;
};

}  // namespace transom::patterns
