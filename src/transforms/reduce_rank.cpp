// Rewrites a node whose tensors have more axes than a target allows.
//
// Neighbouring axes that an op treats alike can be merged by a reshape, which moves no data. An op along one axis needs
// only three: [all before, that axis, all after]. A broadcast needs one for each run of axes on which the same operands
// repeat. A transposition needs one for each block of axes that stay together, and is split into several if that is
// still too many. So for Core ML's five axes,
//
//     softmax(x: [a, b, c, d, e, f], axis=3)   becomes   reshape(softmax(reshape(x, [a*b*c, d, e*f]), axis=1), ...)
//
// The result is reshaped back to its wide type. The next node merges that reshape with its own, so no wide tensor is
// left between two rewritten nodes.

#include "transforms/reduce_rank.h"

#include <algorithm>

namespace transom {
namespace {

/// x as [before, axis, after].
Value around(Builder& b, Value x, int64_t axis) {
  return b.reshape(x, {x.shape().first(axis).product(), x.dim(axis), x.shape().from(axis + 1).product()});
}

/// Runs an op that is written for the middle axis of three on one axis of `x`.
Value on_axis(Builder& b, Value x, int64_t axis, FunctionRef<Value(Value)> apply) {
  const Value result = apply(around(b, x, axis));
  return b.reshape(result, x.shape().with(axis, result.dim(1)));
}

/// Merges neighbouring axes along which the same shapes broadcast. The last `kept` axes stay as they are.
std::vector<Shape> merge_broadcast_axes(const std::vector<Shape>& shapes, int rank, int kept) {
  std::vector<Shape> merged(shapes.size());
  std::vector<bool> previous;
  for (int axis = 0; axis < rank; ++axis) {
    std::vector<bool> ones;
    ones.reserve(shapes.size());
    for (const Shape& shape : shapes) ones.push_back(shape.padded_to(rank)[axis] == 1);
    const bool batch = axis < rank - kept;
    if (batch && std::ranges::count(ones, false) == 0) continue;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Dim size = shapes[i].padded_to(rank)[axis];
      if (batch && ones == previous) {
        merged[i].back() = merged[i].back() * size;
      } else {
        merged[i].push_back(size);
      }
    }
    previous = ones;
  }
  return merged;
}

/// For an op whose operands broadcast on all but their last `kept` axes.
Value reduce_broadcasting(Builder& b, const Node& node, int kept, int most_rank) {
  const Shape& shape = node.types[0].shape;
  const Shape batch = shape.first(shape.rank() - kept);
  std::vector<Shape> shapes;
  for (const Value input : node.inputs) shapes.push_back(input.shape());
  const std::vector<Shape> merged = merge_broadcast_axes(shapes, shape.rank(), kept);

  Values inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape tail = shapes[i].from(shapes[i].rank() - kept);
    if (shapes[i].first(shapes[i].rank() - kept).product() == 1) {
      inputs[i] = b.reshape(inputs[i], tail);
    } else if (merged[i].rank() <= most_rank) {
      inputs[i] = b.reshape(inputs[i], merged[i]);
    } else {
      inputs[i] = b.reshape(b.expand(inputs[i], batch.followed_by(tail)), Shape{batch.product()}.followed_by(tail));
    }
  }
  return b.build(node.op, inputs);
}

Value reduce_expand(Builder& b, Value x, const Shape& shape, int most_rank) {
  const std::vector<Shape> merged = merge_broadcast_axes({x.shape(), shape}, shape.rank(), 0);
  if (merged[0].rank() <= most_rank) return b.expand(b.reshape(x, merged[0]), merged[1]);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) != 1) continue;
    x = on_axis(b, x, axis, [&](Value view) { return b.expand(view, view.shape().with(1, shape[axis])); });
  }
  return x;
}

/// The position of a block once the one at `from` has moved forward to `to`, pushing those between them back.
int64_t number_after_move(int64_t block, int64_t from, int64_t to) {
  if (block == from) return to;
  return block >= to && block < from ? block + 1 : block;
}

Value reduce_transpose(Builder& b, Value x, const Ints& perm, int most_rank) {
  // Axes of size 1 are dropped, and axes that stay next to each other move as one block.
  Ints order = perm;
  std::erase_if(order, [&](int64_t axis) { return x.dim(axis) == 1; });
  Shape blocks;
  Ints block_of(x.rank(), -1);
  auto previous = order.end();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto place = std::ranges::find(order, axis);
    if (place == order.end()) continue;
    if (previous != order.end() && place == previous + 1) {
      blocks.back() = blocks.back() * x.dim(axis);
    } else {
      block_of[axis] = blocks.rank();
      blocks.push_back(x.dim(axis));
    }
    previous = place;
  }
  Ints wanted;
  for (const int64_t axis : order) {
    if (block_of[axis] >= 0) wanted.push_back(block_of[axis]);
  }
  x = b.reshape(x, blocks);
  if (blocks.rank() <= most_rank) return b.transpose(x, wanted);

  // Bringing the first misplaced block forward takes four axes, and leaves fewer blocks to arrange.
  int64_t place = 0;
  while (wanted[place] == place) ++place;
  const int64_t from = wanted[place];
  const Shape four{blocks.first(place).product(), blocks.between(place, from).product(), blocks[from],
                   blocks.from(from + 1).product()};
  x = b.reshape(b.transpose(b.reshape(x, four), {0, 2, 1, 3}), blocks.without(from).spliced(place, 0, {blocks[from]}));
  for (int64_t& block : wanted) block = number_after_move(block, from, place);
  return b.transpose(x, wanted);
}

/// For ops that treat each axis by itself: one step for each axis that they touch.
Value reduce_by_axis(Builder& b, const Op& op, Value x) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = on_axis(b, x, axis, [&](Value view) {
      if (const auto* slice = op.as<Slice>())
        return b.slice(view, 1, slice->begin[axis], slice->size[axis], slice->step[axis]);
      if (const auto* pad = op.as<Pad>())
        return b.build(Pad{pad->mode, {0, pad->before[axis], 0}, {0, pad->after[axis], 0}, pad->value}, {view});
      if (const auto* flip = op.as<Flip>()) return std::ranges::count(flip->axes, axis) > 0 ? b.flip(view, {1}) : view;
      const auto& reduce = *op.as<Reduce>();
      return std::ranges::count(reduce.axes, axis) > 0 ? b.reduce(reduce.fn, view, {1}) : view;
    });
  }
  return x;
}

/// For ops with an `axis`, whose operands all have the same rank.
template <class T, class... Others>
Value reduce_around_axis(Builder& b, const Node& node) {
  if (const T* found = node.op.as<T>()) {
    T op = *found;
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(around(b, input, op.axis));
    op.axis = 1;
    return b.build(op, inputs);
  }
  if constexpr (sizeof...(Others) > 0) return reduce_around_axis<Others...>(b, node);
  return {};
}

/// Keeps the axes before `axis` as `leading`, merges the rest, and flattens the other operands.
Value reduce_trailing(Builder& b, const Op& op, Values inputs, const Shape& leading, int64_t axis) {
  inputs[0] = b.reshape(inputs[0], leading.followed_by({inputs[0].shape().from(axis).product()}));
  for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = b.flatten(inputs[i]);
  return b.build(op, inputs);
}

/// The node's result in any shape, or an absent value.
Value flattened_result(Builder& b, const Node& node, int most_rank) {
  const Op& op = node.op;
  if (node.inputs.empty()) return {};
  const Value x = node.inputs[0];
  if (is_elementwise(op)) return reduce_broadcasting(b, node, 0, most_rank);
  if (op.as<MatMul>() != nullptr) return reduce_broadcasting(b, node, 2, most_rank);
  if (const auto* expand = op.as<Expand>()) return reduce_expand(b, x, expand->shape, most_rank);
  if (const auto* transpose = op.as<Transpose>()) return reduce_transpose(b, x, transpose->perm, most_rank);
  if (op.as<Slice>() || op.as<Pad>() || op.as<Flip>() || op.as<Reduce>()) return reduce_by_axis(b, op, x);
  if (const auto* gather = op.as<Gather>()) {
    return b.gather(around(b, x, gather->axis), b.flatten(node.inputs[1]), 1);
  }
  if (op.as<Linear>() != nullptr) {
    Values inputs = node.inputs;
    inputs[0] = b.reshape(x, {x.shape().first(x.rank() - 1).product(), x.dim(-1)});
    return b.build(op, inputs);
  }
  if (op.as<BatchNorm>() || op.as<InstanceNorm>()) return reduce_trailing(b, op, node.inputs, x.shape().first(2), 2);
  if (const auto* norm = op.as<LayerNorm>()) {
    return reduce_trailing(b, LayerNorm{1, norm->epsilon}, node.inputs, {x.shape().first(norm->axis).product()},
                           norm->axis);
  }
  return reduce_around_axis<Concat, SliceUpdate, GatherAlong, ScatterAlong, ArgExtreme, CumSum, ArgSort, Softmax>(b,
                                                                                                                  node);
}

}  // namespace

std::optional<Values> reduce_rank(Builder& b, const Node& node, int most_rank) {
  const Value result = flattened_result(b, node, most_rank);
  return result ? std::optional(Values{b.reshape(result, node.types[0].shape)}) : std::nullopt;
}

}  // namespace transom
