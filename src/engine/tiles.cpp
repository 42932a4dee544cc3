// A value with too long an axis is a concatenation of tiles. The next op takes the stretches that it needs from the
// tiles themselves, so the concatenation is dropped unless something reads it that cannot work in tiles. A window at
// the edge of a tile borrows from the neighbour, and a reduction combines those of the tiles.

#include "engine/tiles.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/limits.h"
#include "tensor/deferred.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::engine {
namespace {

/// Beyond this, the file would be too long to be of use.
constexpr int64_t kMostTiles = 64;

int64_t limit_of(const Shape& shape, int64_t axis) { return axis >= shape.rank() - 2 ? kLongestSide : kLongestAxis; }

std::optional<int64_t> long_axis(const Shape& shape) {
  for (int64_t axis = shape.rank() - 1; axis >= 0; --axis) {
    const int64_t size = shape[axis].constant().value_or(0);
    if (size > limit_of(shape, axis) && size <= kMostTiles * limit_of(shape, axis)) return axis;
  }
  return std::nullopt;
}

Value stretch(Builder& b, Value x, int64_t axis, int64_t begin, int64_t end) {
  if (x.node().op != Concat{axis}) return b.slice(x, axis, begin, end - begin);
  Values parts;
  int64_t start = 0;
  for (const Value tile : x.node().inputs) {
    const int64_t stop = start + tile.dim(axis).value();
    if (begin < stop && start < end)
      parts.push_back(stretch(b, tile, axis, std::max(begin, start) - start, std::min(end, stop) - start));
    start = stop;
  }
  return b.concat(parts, axis);
}

/// Cuts a length into tiles that are as equal as can be.
Values for_tiles(int64_t length, int64_t most, FunctionRef<Value(int64_t begin, int64_t end)> tile) {
  const int64_t count = (length + most - 1) / most;
  Values tiles;
  for (int64_t i = 0; i < count; ++i) tiles.push_back(tile(i * length / count, (i + 1) * length / count));
  return tiles;
}

/// For an op that treats all places along the axis alike. `op_for` takes the tile's shape.
Value tile_by_tile(Builder& b, const Node& node, int64_t axis, int64_t operand_axis,
                   FunctionRef<Op(const Shape&)> op_for) {
  const Shape& shape = node.types[0].shape;
  const int64_t from_end = node.inputs[0].rank() - operand_axis;
  const auto tile = [&](int64_t begin, int64_t end) {
    Values operands = node.inputs;
    for (Value& x : operands) {
      const int64_t own = x.rank() - from_end;
      if (own >= 0 && x.dim(own) == shape[axis]) x = stretch(b, x, own, begin, end);
      if (!is_elementwise(node.op) && node.op.as<Concat>() == nullptr) break;
    }
    return b.build(op_for(shape.with(axis, end - begin)), operands);
  };
  const int64_t most = std::min(limit_of(shape, axis), kLongestSide);
  return b.concat(for_tiles(shape[axis].value(), most, tile), axis);
}

template <class Windowed>
Value windows_in_tiles(Builder& b, const Node& node, Windowed op, int64_t axis, int64_t taps) {
  const int64_t side = axis - 2;
  const int64_t stride = op.strides[side];
  const int64_t span = (taps - 1) * op.dilations[side] + 1;
  const int64_t before = op.pad_before[side];
  const int64_t length = node.inputs[0].dim(axis).value();
  if (span > kLongestSide / 2 || std::max(before, op.pad_after[side]) >= span) return {};
  const auto tile = [&](int64_t begin, int64_t end) {
    const int64_t first = begin * stride - before;
    const int64_t last = (end - 1) * stride - before + span;
    op.pad_before[side] = std::max<int64_t>(-first, 0);
    op.pad_after[side] = std::max<int64_t>(last - length, 0);
    Values operands = node.inputs;
    operands[0] = stretch(b, operands[0], axis, std::max<int64_t>(first, 0), std::min(last, length));
    return b.build(op, operands);
  };
  return b.concat(for_tiles(node.types[0].shape[axis].value(), (kLongestSide - span) / stride + 1, tile), axis);
}

/// Each tile is cut from the whole result of the inputs that reach it.
Value transposed_windows_in_tiles(Builder& b, const Node& node, ConvTranspose op, int64_t axis) {
  const int64_t side = axis - 2;
  const int64_t stride = op.strides[side];
  const int64_t span = (node.inputs[1].dim(axis).value() - 1) * op.dilations[side] + 1;
  const int64_t before = std::exchange(op.pad_before[side], 0);
  const int64_t length = node.inputs[0].dim(axis).value();
  if (span < stride || span > kLongestSide / 8 || before < 0 || std::exchange(op.pad_after[side], 0) < 0) return {};
  const auto tile = [&](int64_t begin, int64_t end) {
    const int64_t first = std::max<int64_t>(begin + before - span + stride, 0) / stride;
    const int64_t last = std::min((end - 1 + before) / stride + 1, length);
    Values operands = node.inputs;
    operands[0] = stretch(b, operands[0], axis, first, last);
    return b.slice(b.build(op, operands), axis, begin + before - first * stride, end - begin);
  };
  return b.concat(for_tiles(node.types[0].shape[axis].value(), kLongestSide - 2 * span, tile), axis);
}

Value reduced_in_tiles(Builder& b, const Reduce& op, Value x, int64_t axis) {
  const int64_t length = x.dim(axis).value();
  const auto tile = [&](int64_t begin, int64_t end) {
    const Value partial = b.build(op, {stretch(b, x, axis, begin, end)});
    return op.fn == ReduceFn::mean ? b.mul(partial, static_cast<double>(end - begin) / static_cast<double>(length))
                                   : partial;
  };
  return b.reduce(op.fn == ReduceFn::mean ? ReduceFn::sum : op.fn,
                  b.concat(for_tiles(length, kLongestSide, tile), axis), {axis});
}

/// The norm of the tiles' norms, none of which overflows in float16.
Value norm_in_tiles(Builder& b, const VectorNorm& op, Value x, int64_t axis) {
  const int64_t length = x.dim(axis).value();
  const auto tile = [&](int64_t begin, int64_t end) {
    const Value partial = b.build(VectorNorm{op.axes, op.averages}, {stretch(b, x, axis, begin, end)});
    return op.averages ? b.mul(partial, std::sqrt(static_cast<double>(end - begin) / static_cast<double>(length)))
                       : partial;
  };
  return b.build(VectorNorm{{axis}, false, op.epsilon}, {b.concat(for_tiles(length, kLongestSide, tile), axis)});
}

/// The axes whose places the op does not treat alike. Nothing for an op that cannot work in tiles.
std::optional<Ints> mixed_axes(const Node& node) {
  const Op& op = node.op;
  const int64_t rank = node.types[0].rank();
  if (const auto* softmax = op.as<Softmax>()) return Ints{softmax->axis};
  if (const auto* concat = op.as<Concat>()) return Ints{concat->axis};
  if (const auto* reduce = op.as<Reduce>()) return reduce->axes;
  if (const auto* norm = op.as<RmsNorm>()) return norm->axes;
  if (const auto* norm = op.as<VectorNorm>()) return norm->axes;
  if (const auto* norm = op.as<LayerNorm>()) return axis_range(norm->axis, rank);
  if (op.as<InstanceNorm>() != nullptr) return axis_range(1, rank);
  if (op.as<BatchNorm>() != nullptr) return Ints{1};
  return is_elementwise(op) ? std::optional(Ints()) : std::nullopt;
}

Value moved_in_tiles(Builder& b, const Node& node, int64_t axis) {
  const Value x = node.inputs[0];
  const Shape& shape = node.types[0].shape;
  if (const auto* transpose = node.op.as<Transpose>()) {
    const int64_t to = std::ranges::find(transpose->perm, axis) - transpose->perm.begin();
    return tile_by_tile(b, node, to, axis, [&](const Shape&) { return node.op; });
  }
  for (int64_t to = 0; node.op.as<Reshape>() != nullptr && to < shape.rank(); ++to) {
    if (shape[to] == x.dim(axis) && shape.from(to).product() == x.shape().from(axis).product())
      return tile_by_tile(b, node, to, axis, [](const Shape& tile) { return Reshape{tile}; });
  }
  if (const auto* slice = node.op.as<Slice>(); slice != nullptr && slice->step[axis] == 1) {
    const std::optional<int64_t> first = slice->begin[axis].constant();
    if (!first || !shape[axis].is_constant()) return {};
    const auto tile = [&](int64_t begin, int64_t end) {
      return b.build(Slice{slice->begin.with(axis, 0), shape.with(axis, end - begin), slice->step},
                     {stretch(b, x, axis, *first + begin, *first + end)});
    };
    return b.concat(for_tiles(shape[axis].value(), kLongestSide, tile), axis);
  }
  return {};
}

Value in_tiles(Builder& b, const Node& node, int64_t axis) {
  const Op& op = node.op;
  const Value x = node.inputs[0];
  if (axis >= 2 && x.rank() == 4) {
    if (const auto* conv = op.as<Conv>())
      return windows_in_tiles(b, node, *conv, axis, node.inputs[1].dim(axis).value());
    if (const auto* pool = op.as<Pool>()) return windows_in_tiles(b, node, *pool, axis, pool->kernel[axis - 2]);
    if (const auto* conv = op.as<ConvTranspose>()) return transposed_windows_in_tiles(b, node, *conv, axis);
  }
  const std::optional<Ints> mixed = mixed_axes(node);
  if (mixed && std::ranges::count(*mixed, axis) == 0) {
    const int64_t operand_axis = axis - node.types[0].rank() + x.rank();
    return tile_by_tile(b, node, axis, operand_axis, [&](const Shape&) { return op; });
  }
  if (const auto* reduce = op.as<Reduce>()) return reduced_in_tiles(b, *reduce, x, axis);
  if (const auto* norm = op.as<VectorNorm>()) return norm_in_tiles(b, *norm, x, axis);
  if (const auto* norm = op.as<RmsNorm>()) return b.div(x, b.build(VectorNorm{norm->axes, true, norm->epsilon}, {x}));
  if (const auto* norm = op.as<LayerNorm>(); norm != nullptr && node.inputs.size() == 1)
    return b.build(RmsNorm{axis_range(norm->axis, x.rank()), norm->epsilon},
                   {b.sub(x, b.reduce(ReduceFn::mean, x, axis_range(norm->axis, x.rank())))});
  if (op.as<Softmax>() != nullptr) {
    const Value powers = b.exp(b.sub(x, b.reduce(ReduceFn::max, x, {axis})));
    return b.div(powers, b.reduce(ReduceFn::sum, powers, {axis}));
  }
  if (mixed || op.as<Pad>() != nullptr) return op.decompose(b, node.inputs).value_or(Values(1))[0];
  return x.node().op == Concat{axis} ? moved_in_tiles(b, node, axis) : Value();
}

Value layer_in_parts(Builder& b, const Node& node) {
  const auto part = [&](int64_t begin, int64_t end) {
    Values operands = node.inputs;
    for (Value& parameter : std::span(operands).subspan(1)) parameter = b.slice(parameter, 0, begin, end - begin);
    return b.build(node.op, operands);
  };
  return b.concat(for_tiles(node.inputs[1].dim(0).value(), kMostOutputsOfLayer, part), 1);
}

/// Each row comes from one of the parts into which a layer that shares the table is split, so it is stored once.
Value looked_up_in_parts(Builder& b, Value table, Value indices) {
  Value rows;
  for_tiles(table.dim(0).value(), kMostOutputsOfLayer, [&](int64_t begin, int64_t end) {
    const Value inside = b.min(b.max(b.sub(indices, begin), 0), end - begin - 1);
    const Value own = b.gather(b.slice(table, 0, begin, end - begin), inside, 0);
    return rows = rows ? b.select(b.unsqueeze(b.less(indices, begin), indices.rank()), rows, own) : own;
  });
  return rows;
}

bool has_too_many_outputs(const Node& node) {
  return node.op.as<Conv>() != nullptr && node.op.as<Conv>()->groups == 1 && constant_of(node.inputs[1]) != nullptr &&
         node.inputs[1].dim(0).value() > kMostOutputsOfLayer;
}

class Tiler {
 public:
  explicit Tiler(const Graph& graph) {
    for (const Node* node : graph.body().nodes) {
      if (has_too_many_outputs(*node)) split_weights_.insert(derivation_of(*constant_of(node->inputs[1])).origin);
    }
  }

  std::optional<Values> operator()(Builder& b, const Node& node) const {
    if (auto simpler = simplify_node(b, node)) return simpler;
    const Value result = node.inputs.empty() || !node.regions.empty() ? Value() : split(b, node);
    return result ? std::optional(Values{result}) : std::nullopt;
  }

 private:
  Value split(Builder& b, const Node& node) const {
    if (has_too_many_outputs(node)) return layer_in_parts(b, node);
    const Value x = node.inputs[0];
    if (node.op == Gather{0} && constant_of(x) != nullptr && x.rank() == 2 &&
        split_weights_.contains(derivation_of(*constant_of(x)).origin))
      return x.dim(0).value() > kMostOutputsOfLayer ? looked_up_in_parts(b, x, node.inputs[1]) : Value();

    // What has not met a layer yet may as well be computed whole, before the engine starts.
    const auto is_tiled = [](Value y) { return y.produced_by<Concat>() != nullptr && long_axis(y.shape()); };
    const bool is_layer = node.op.as<Conv>() || node.op.as<ConvTranspose>();
    if (!is_layer && std::ranges::none_of(node.inputs, is_tiled)) return {};
    const bool follows_result = is_elementwise(node.op) || node.op.as<ConvTranspose>() != nullptr;
    const std::optional<int64_t> axis = long_axis(follows_result ? node.types[0].shape : x.shape());
    return axis ? in_tiles(b, node, *axis) : Value();
  }

  std::set<const void*> split_weights_;
};

}  // namespace

Graph split_long_axes(const Graph& graph) { return rebuild(graph, Tiler(graph)); }

}  // namespace transom::engine
