// Models do many things to their scores: scales, masks, biases, caps, sinks. So no pattern is matched. Where a product
// takes something that comes from another product of computed operands, one head of its result is asked for, and the
// request is handed back through every op that treats the heads alike, up to the queries and keys. Heads that share
// their keys get the same slice of them, so nothing is repeated.

#include "engine/heads.h"

#include <algorithm>
#include <map>

#include "engine/limits.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::engine {
namespace {

/// An index for each axis but the last two.
using Head = Ints;
/// In place of the index of the batch, which stays whole.
constexpr int64_t kWhole = -1;
/// The most ops between the two products.
constexpr int kFarthest = 24;

Shape leading(const Shape& shape) { return shape.first(std::max(shape.rank() - 2, 0)); }

bool is_among_last_two(int64_t axis, const Node& node) { return axis >= node.types[0].rank() - 2; }

bool keeps_matrices(const Node& node) {
  const Shape& from = node.inputs[0].shape();
  const Shape& to = node.types[0].shape;
  return from.rank() >= 2 && to.rank() >= 2 && from.from(from.rank() - 2) == to.from(to.rank() - 2);
}

/// Whether the op works on each matrix by itself.
bool treats_heads_alike(const Node& node) {
  const Op& op = node.op;
  if (const auto* softmax = op.as<Softmax>()) return is_among_last_two(softmax->axis, node);
  if (const auto* concat = op.as<Concat>()) return is_among_last_two(concat->axis, node);
  if (const auto* reduce = op.as<Reduce>()) return is_among_last_two(reduce->axes[0], node);
  if (op.as<Slice>() != nullptr) return leading(node.types[0].shape) == leading(node.inputs[0].shape());
  return op.as<Reshape>() != nullptr ? keeps_matrices(node) : is_elementwise(op);
}

Head head_numbered(int64_t number, const Shape& sizes) {
  Head head(sizes.size());
  for (int64_t axis = sizes.rank() - 1; axis >= 0; --axis) {
    head[axis] = number % sizes[axis].value();
    number /= sizes[axis].value();
  }
  return head;
}

/// The same head of a tensor that only differs in how its leading axes are grouped.
std::optional<Head> regrouped(const Head& head, const Shape& from, const Shape& to) {
  const int64_t first = !head.empty() && head[0] == kWhole ? 1 : 0;
  if (to.rank() < first || from.first(first) != to.first(first) || !to.from(first).is_constant()) return std::nullopt;
  int64_t number = 0;
  for (int64_t axis = first; axis < from.rank(); ++axis) number = number * from[axis].value() + head[axis];
  Head result = head_numbered(number, to.from(first));
  result.insert(result.begin(), first, kWhole);
  return result;
}

class Splitter {
 public:
  explicit Splitter(Builder& b) : b_(b) {}

  /// Absent unless the product ends an attention of a few heads.
  Value split(const Node& product, const Values& inputs) {
    const Shape& shape = product.types[0].shape;
    const int64_t first = shape.rank() == 3 ? 0 : 1;
    if (shape.rank() < 3 || !is_from_scores(inputs[0], kFarthest)) return {};
    const Shape heads = leading(shape).from(first);
    const int64_t count = heads.product().constant().value_or(0);
    if (count < 2 || count > kMostSeparateHeads) return {};

    Values results;
    for (int64_t number = 0; number < count; ++number) {
      Head head = head_numbered(number, heads);
      head.insert(head.begin(), first, kWhole);
      b_.set_location(product.location);
      results.push_back(b_.reshape(rebuilt(product.op, inputs, head), shape.spliced(first, heads.rank(), {1})));
    }
    return b_.reshape(b_.concat(results, first), shape);
  }

 private:
  bool is_from_scores(Value x, int steps_left) {
    const Node& node = x.node();
    if (node.op.as<MatMul>() != nullptr) return std::ranges::none_of(node.inputs, constant_of);
    if (steps_left == 0 || x.rank() < 2 || !treats_heads_alike(node)) return false;
    const auto [known, is_new] = is_from_scores_.try_emplace(x.id());
    if (is_new)
      known->second = std::ranges::any_of(node.inputs, [&](Value y) { return is_from_scores(y, steps_left - 1); });
    return known->second;
  }

  Value rebuilt(Op op, const Values& inputs, const Head& head) {
    const LocationPtr location = b_.location();
    Values parts;
    for (const Value input : inputs) parts.push_back(part(input, head));
    b_.set_location(location);
    if (const auto* slice = op.as<Slice>()) {
      const Shape own = leading(parts[0].shape());
      op = Slice{slice->begin, slice->size.spliced(0, own.rank(), own), slice->step};
    }
    return b_.build(op, parts);
  }

  /// One head of `x`, with all its axes. `x` may broadcast.
  Value part(Value x, Head head) {
    const Shape sizes = leading(x.shape());
    head.erase(head.begin(), head.end() - sizes.rank());
    Shape shape = x.shape();
    for (int64_t axis = 0; axis < sizes.rank(); ++axis) {
      if (sizes[axis] == 1) head[axis] = 0;
      if (head[axis] != kWhole) shape[axis] = 1;
    }
    if (shape == x.shape()) return x;
    const auto [known, is_new] = parts_.try_emplace({x.id(), head});
    if (is_new) known->second = new_part(x, head, shape);
    return known->second;
  }

  Value new_part(Value x, const Head& head, const Shape& shape) {
    const Node& node = x.node();
    if (node.op.as<Expand>() != nullptr) return b_.expand(part(node.inputs[0], head), shape);
    if (node.op.as<Reshape>() != nullptr) {
      const std::optional<Head> same =
          keeps_matrices(node) ? regrouped(head, leading(x.shape()), leading(node.inputs[0].shape())) : std::nullopt;
      if (same) return b_.reshape(part(node.inputs[0], *same), shape);
    } else if (is_from_scores(x, kFarthest)) {
      b_.set_location(node.location);
      return rebuilt(node.op, node.inputs, head);
    }
    Shape begin = Shape::filled(x.rank(), 0);
    for (size_t axis = 0; axis < head.size(); ++axis) begin[axis] = std::max<int64_t>(head[axis], 0);
    return b_.build(Slice{begin, shape, Ints(x.rank(), 1)}, {x});
  }

  Builder& b_;
  std::map<size_t, bool> is_from_scores_;
  std::map<std::pair<size_t, Head>, Value> parts_;
};

}  // namespace

Graph split_heads(const Graph& graph) {
  const auto split = [](Builder& b, const Node& old, const Values& inputs) -> std::optional<Values> {
    const Value joined = old.op.as<MatMul>() != nullptr ? Splitter(b).split(old, inputs) : Value();
    return joined ? std::optional(Values{joined}) : std::nullopt;
  };
  return rebuild(graph, simplify_node, split, false);
}

}  // namespace transom::engine
