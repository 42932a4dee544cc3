// A layer's result is stored as [batch, channels, 1, length], and each old value is a view of such a tensor. Reshapes
// and transpositions only change the view. Any other op is built on the stored tensors, with its axes renamed and its
// other operands brought into the same order, so a transposition is only left where the data really has to move.
//
// Each node is also given its result in the old order, as a pass must. That is dropped unless an op that knows no views
// reads it.

#include "engine/channels_first.h"

#include <algorithm>

#include "engine/limits.h"
#include "engine/view.h"
#include "transforms/rewrite.h"
#include "transforms/simplify.h"

namespace transom::engine {
namespace {

using Views = std::vector<View>;
using Result = std::optional<View>;

enum Slot : uint8_t { kBatch, kChannels, kHeight, kWidth, kSlotCount };
constexpr int64_t kMostRank = 5;

View last_two_swapped(const View& x) {
  Ints perm = axis_range(0, x.shape().rank());
  std::swap(perm[perm.size() - 2], perm.back());
  return x.transposed(perm);
}

/// How a layer takes a tensor whose channels are its last axis.
Layout layer_layout(const View& x) {
  const Shape& shape = x.shape();
  const int64_t last = shape.rank() - 1;
  if (x.layout.slot_count == kSlotCount && shape[last] != 1 && x.layout.holds_exactly(kChannels, last, last + 1))
    return x.layout;
  Ints slots(shape.size(), kHeight);
  slots[0] = kBatch;
  slots[last] = kChannels;
  int64_t innermost = last - 1;
  while (innermost > 0 && shape[innermost] == 1) --innermost;
  slots[innermost] = kWidth;
  return Layout::of(shape, slots, kSlotCount);
}

/// `x` times a weight of [outputs, inputs], or with groups of [outputs, inputs / groups].
View as_convolution(Builder& b, const View& x, Values parameters, int64_t groups = 1) {
  const Layout layout = layer_layout(x);
  const Dim outputs = parameters[0].dim(0);
  parameters[0] = b.reshape(parameters[0], parameters[0].shape().followed_by({1, 1}));
  parameters.insert(parameters.begin(), x.stored_as(b, layout));
  const Value y = b.build(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}, groups}, parameters);

  const int64_t last = layout.shape.rank() - 1;
  Layout result{layout.shape.with(last, outputs), layout.factors, kSlotCount};
  std::erase_if(result.factors, [&](const Factor& factor) { return factor.axis == last; });
  if (outputs != 1) result.factors.push_back({outputs, last, 0, kChannels});
  std::ranges::stable_sort(result.factors, {}, &Factor::slot);
  return {y, result};
}

/// `x` as [..., rows, inputs] times weights of [..., outputs, inputs], of which each of a few experts may have its own.
Result times_weights(Builder& b, const View& x, const View& weights) {
  const Shape& sizes = weights.shape();
  const Dim experts = sizes.first(sizes.rank() - 2).product();
  const Shape matrix{experts * sizes[sizes.rank() - 2], sizes.back()};
  const Value weight = b.reshape(weights.value(b), matrix);
  if (constant_of(weight) == nullptr) return std::nullopt;
  if (experts == 1) return as_convolution(b, x, {weight});

  const Shape given = x.shape().padded_to(3);
  if (sizes.rank() != 3 || given.rank() != 3) return std::nullopt;
  const View side_by_side = x.reshaped(b, given).transposed({1, 0, 2}).reshaped(b, {given[1], given[0] * given[2]});
  return as_convolution(b, side_by_side, {weight}, given[0].value())
      .reshaped(b, {given[1], experts, sizes[1]})
      .transposed({1, 0, 2});
}

Layout matrix_layout(const Shape& shape) {
  Ints slots(shape.size(), kBatch);
  slots[shape.size() - 2] = kChannels;
  slots.back() = kWidth;
  return Layout::of(shape, slots, kSlotCount);
}

/// Apple's product of [batch, rows, 1, inner] and [batch, inner, 1, columns].
View times_computed(Builder& b, const View& left, const View& right) {
  const auto matrices = [&](const View& x) { return b.swap_axes(x.stored_as(b, matrix_layout(x.shape())), 1, 2); };
  const Value product = b.build(MatMul{}, {matrices(left), matrices(right)});
  return {b.swap_axes(product, 1, 2), matrix_layout(left.shape().with(left.shape().rank() - 1, right.shape().back()))};
}

template <class Windowed>
Op with_unit_height(Windowed op) {
  for (Ints* list : {&op.strides, &op.dilations}) list->insert(list->begin(), 1);
  for (Ints* list : {&op.pad_before, &op.pad_after}) list->insert(list->begin(), 0);
  if constexpr (std::is_same_v<Windowed, Pool>) op.kernel.insert(op.kernel.begin(), 1);
  return op;
}

/// The op on images that are one pixel high, if it is one on [batch, channels, length].
std::optional<Op> in_two_dimensions(const Op& op) {
  if (const auto* conv = op.as<Conv>()) return with_unit_height(*conv);
  if (const auto* conv = op.as<ConvTranspose>()) return with_unit_height(*conv);
  if (const auto* pool = op.as<Pool>()) return with_unit_height(*pool);
  return op.as<BatchNorm>() || op.as<InstanceNorm>() ? std::optional(op) : std::nullopt;
}

/// Builds one node on views. `lead` is the operand whose order the others take.
class NodeBuilder {
 public:
  NodeBuilder(Builder& b, const Node& node, const Views& in, const View& lead)
      : b_(b), node_(node), shape_(node.types[0].shape), in_(in), lead_(lead) {}

  Result build() {
    const Op& op = node_.op;
    if (is_elementwise(op)) return elementwise();
    if (const auto* slice = op.as<Slice>()) return sliced(*slice);
    if (const auto* concat = op.as<Concat>()) return concatenated(concat->axis);
    if (const auto* pad = op.as<Pad>()) return padded(*pad);
    if (const auto* norm = op.as<LayerNorm>()) return normalized(*norm);
    if (const auto* reduce = op.as<Reduce>()) return over_axes(*reduce);
    if (const auto* norm = op.as<RmsNorm>()) return over_axes(*norm);
    if (const auto* norm = op.as<VectorNorm>()) return over_axes(*norm);
    if (const auto* flip = op.as<Flip>()) return over_axes(*flip);
    if (const auto* softmax = op.as<Softmax>()) return along_axis(*softmax);
    if (const auto* sums = op.as<CumSum>()) return along_axis(*sums);
    return std::nullopt;
  }

 private:
  /// Builds the op on the operands as `working` stores them, which differs from `nominal` only in its slots.
  Result apply(const Op& op, const Layout& nominal, const Layout& working) const {
    if (working.slot_count > kMostRank) return std::nullopt;
    Values operands;
    for (const View& x : in_) {
      const Shape shape = x.shape().padded_to(shape_.rank());
      const bool is_number = is_elementwise(op) && &x != &lead_ && shape.product() == 1;
      operands.push_back(is_number ? b_.reshape(x.stored, {})
                                   : x.reshaped(b_, shape).stored_as(b_, working.resized(shape)));
    }
    const Layout result = nominal.resized(shape_);
    return View{b_.reshape(b_.build(op, operands), result.stored_shape()), result};
  }

  Result elementwise() const {
    if (lead_.shape().padded_to(shape_.rank()) != shape_) return std::nullopt;
    const Layout nominal = lead_.reshaped(b_, shape_).layout;
    const auto broadcast_differently = [&](const Factor& x, const Factor& y) {
      return std::ranges::any_of(in_, [&](const View& operand) {
        const Shape shape = operand.shape().padded_to(shape_.rank());
        return (shape[x.axis] == 1) != (shape[y.axis] == 1);
      });
    };
    return apply(node_.op, nominal, nominal.separated(broadcast_differently));
  }

  /// The lead's layout with one factor for each of the axes.
  std::optional<Layout> joined(const Ints& axes) const {
    std::optional<Layout> layout = lead_.layout;
    for (const int64_t axis : axes) layout = layout ? layout->joined(axis) : std::nullopt;
    return layout;
  }

  static Layout isolating(const Layout& layout, const Ints& axes) {
    return layout.separated([&](const Factor& x, const Factor& y) {
      return std::ranges::count(axes, x.axis) + std::ranges::count(axes, y.axis) > 0;
    });
  }

  Ints axes_where(FunctionRef<bool(int64_t)> holds) const {
    Ints axes = axis_range(0, shape_.rank());
    std::erase_if(axes, [&](int64_t axis) { return !holds(axis); });
    return axes;
  }

  template <class T>
  Result over_axes(T op) const {
    const auto is_chosen = [&](const Factor& factor) { return std::ranges::count(op.axes, factor.axis) > 0; };
    const Layout working =
        lead_.layout.separated([&](const Factor& x, const Factor& y) { return is_chosen(x) != is_chosen(y); });
    Ints slots;
    for (const Factor& factor : working.factors) {
      if (is_chosen(factor) && std::ranges::count(slots, factor.slot) == 0) slots.push_back(factor.slot);
    }
    op.axes = slots;
    return slots.empty() ? std::nullopt : apply(op, lead_.layout, working);
  }

  template <class T>
  Result along_axis(T op) const {
    const std::optional<Layout> nominal = joined({op.axis});
    if (!nominal || shape_[op.axis] == 1) return std::nullopt;
    const Layout working = isolating(*nominal, {op.axis});
    op.axis = working.slots_of(op.axis)[0];
    return apply(op, *nominal, working);
  }

  /// A run of whole rows is a run of their elements, so an axis may keep those that follow it in its slot.
  Result sliced(const Slice& op) const {
    const Ints cut = axes_where([&](int64_t axis) { return !op.keeps(lead_.shape(), axis); });
    const std::optional<Layout> nominal = joined(cut);
    if (!nominal || std::ranges::any_of(cut, [&](int64_t axis) { return lead_.shape()[axis] == 1; }))
      return std::nullopt;
    const Layout working = nominal->separated(
        [&](const Factor& x, const Factor& y) { return std::ranges::count(cut, y.axis) > 0 || op.step[x.axis] > 1; });
    Slice stored{Shape::filled(working.slot_count, 0), working.resized(shape_).stored_shape(),
                 Ints(working.slot_count, 1)};
    for (const int64_t axis : cut) {
      const int64_t slot = working.slots_of(axis)[0];
      stored.begin[slot] = op.begin[axis] * working.resized(working.shape.with(axis, 1)).stored_shape()[slot];
      stored.step[slot] = op.step[axis];
    }
    return apply(stored, *nominal, working);
  }

  Result concatenated(int64_t axis) const {
    const std::optional<Layout> own = joined({axis});
    if (!own || own->slot_count == 0) return std::nullopt;
    const Layout nominal = own->resized(shape_);
    const int64_t slot = nominal.slots_of(axis)[0];
    if (own->shape[axis] == 1 && nominal.stored_shape()[slot].range().highest > kLongestAxis) return std::nullopt;
    const Layout working = nominal.separated([&](const Factor& /*x*/, const Factor& y) { return y.axis == axis; });
    return apply(Concat{working.slots_of(axis)[0]}, nominal, working);
  }

  Result padded(const Pad& op) const {
    const Ints widened = axes_where([&](int64_t axis) { return op.pads(axis); });
    const std::optional<Layout> nominal = joined(widened);
    if (!nominal || std::ranges::any_of(widened, [&](int64_t axis) { return lead_.shape()[axis] == 1; }))
      return std::nullopt;
    const Layout working = isolating(*nominal, widened);
    Pad stored{op.mode, Shape::filled(working.slot_count, 0), Shape::filled(working.slot_count, 0), op.value};
    for (const int64_t axis : widened) {
      stored.before[working.slots_of(axis)[0]] = op.before[axis];
      stored.after[working.slots_of(axis)[0]] = op.after[axis];
    }
    return apply(stored, *nominal, working);
  }

  /// The op only takes last axes. Each writer has a form for the transpositions around it.
  Result normalized(const LayerNorm& op) const {
    const Layout& layout = in_[0].layout;
    if (layout.slot_count != kSlotCount || !layout.holds_exactly(kChannels, op.axis, shape_.rank()))
      return std::nullopt;
    Values operands{b_.move_axis(in_[0].stored, kChannels, kWidth)};
    for (const View& parameter : std::span(in_).subspan(1)) operands.push_back(b_.flatten(parameter.value(b_)));
    return View{b_.move_axis(b_.build(LayerNorm{kWidth, op.epsilon}, operands), kWidth, kChannels), layout};
  }

  Builder& b_;
  const Node& node_;
  const Shape& shape_;
  const Views& in_;
  const View& lead_;
};

class Propagator {
 public:
  explicit Propagator(const Graph& graph) : views_(graph.value_count()), is_laid_out_(graph.value_count()) {}

  std::optional<Values> operator()(Builder& b, const Node& old, const Values& inputs) {
    const auto may_be_empty = [](const Type& type) { return std::ranges::count(type.shape, Dim(0)) > 0; };
    if (inputs.empty() || old.types.size() != 1 || !old.regions.empty() || may_be_empty(old.types[0]) ||
        std::ranges::any_of(inputs, may_be_empty, &Value::type))
      return std::nullopt;
    Views in;
    for (size_t i = 0; i < inputs.size(); ++i) in.push_back(views_[old.inputs[i].id()].value_or(View::of(inputs[i])));
    const std::optional<size_t> lead = find_lead(old);
    const size_t id = old.first_value_id;

    Result& view = views_[id] = as_layer(b, old, in, inputs, lead.has_value());
    is_laid_out_[id] = view || lead;
    if (old.op.as<Reshape>() != nullptr) view = in[0].reshaped(b, old.types[0].shape);
    if (const auto* transpose = old.op.as<Transpose>()) view = in[0].transposed(transpose->perm);
    if (!view && lead) view = NodeBuilder(b, old, in, in[*lead]).build();
    if (!view) is_laid_out_[id] = lead && old.types[0].rank() == kSlotCount;
    if (!view || !is_laid_out_[id]) return std::nullopt;
    return Values{view->value(b)};
  }

 private:
  /// The largest of the operands that come from a layer, and of those the last, which is the branch of a residual.
  std::optional<size_t> find_lead(const Node& node) const {
    const auto extent = [](Value x) { return x.rank() - std::ranges::count(x.shape(), Dim(1)); };
    std::optional<size_t> lead;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_laid_out_[node.inputs[i].id()] && (!lead || extent(node.inputs[i]) >= extent(node.inputs[*lead])))
        lead = i;
    }
    return lead;
  }

  static Result as_layer(Builder& b, const Node& node, const Views& in, const Values& inputs, bool follows_layer) {
    if (!is_float(node.types[0].dtype)) return std::nullopt;
    if (node.op.as<Linear>() != nullptr && std::ranges::all_of(std::span(inputs).subspan(1), constant_of))
      return as_convolution(b, in[0], {inputs.begin() + 1, inputs.end()});
    if (const auto* product = node.op.as<MatMul>()) {
      const Result result = multiplied(b, product->transpose_a ? last_two_swapped(in[0]) : in[0],
                                       product->transpose_b ? last_two_swapped(in[1]) : in[1], follows_layer);
      return result ? Result(result->reshaped(b, node.types[0].shape)) : std::nullopt;
    }
    const std::optional<Op> planar = in_two_dimensions(node.op);
    if (!planar || inputs[0].rank() > kSlotCount || inputs[0].rank() < 3) return std::nullopt;
    if (inputs[0].rank() == kSlotCount) return View::of(b.build(node.op, inputs));
    Values operands = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].rank() == 3) operands[i] = in[i].reshaped(b, inputs[i].shape().spliced(2, 0, {1})).value(b);
    }
    return View::of(b.build(*planar, operands)).reshaped(b, node.types[0].shape);
  }

  static Result multiplied(Builder& b, const View& left, const View& right, bool follows_layer) {
    const auto is_weight = [](const View& x) { return constant_of(x.stored) != nullptr; };
    if (is_weight(right)) return times_weights(b, left, last_two_swapped(right));
    if (is_weight(left)) {
      const Result turned = times_weights(b, last_two_swapped(right), left);
      return turned ? Result(last_two_swapped(*turned)) : std::nullopt;
    }
    const int64_t rank = std::max(left.shape().rank(), right.shape().rank());
    const View x = left.reshaped(b, left.shape().padded_to(rank));
    const View y = right.reshaped(b, right.shape().padded_to(rank));
    if (!follows_layer || x.shape().first(rank - 2) != y.shape().first(rank - 2)) return std::nullopt;
    // The result's columns become its channels, as with a layer, unless the rows are channels already.
    const bool rows_are_channels = x.layout.slot_count == kSlotCount && x.shape()[rank - 2] != 1 &&
                                   x.layout.holds_exactly(kChannels, rank - 2, rank - 1);
    return rows_are_channels ? times_computed(b, x, y)
                             : last_two_swapped(times_computed(b, last_two_swapped(y), last_two_swapped(x)));
  }

  /// By the ids of the old values.
  std::vector<Result> views_;
  /// Whether a value's order is one that a layer gave it, and so is worth keeping.
  std::vector<bool> is_laid_out_;
};

}  // namespace

Graph put_channels_first(const Graph& graph) {
  Propagator propagator(graph);
  return rebuild(graph, simplify_node, std::ref(propagator), false);
}

Value channel_norm_source(const Op& op, const Values& inputs) {
  if (op.as<LayerNorm>() == nullptr || op.as<LayerNorm>()->axis != kWidth || inputs[0].rank() != kSlotCount) return {};
  const Node& mover = inputs[0].node();
  // A single position needs no transposition.
  const bool is_reshaped = mover.op.as<Reshape>() != nullptr &&
                           mover.inputs[0].shape() == Shape{inputs[0].dim(0), inputs[0].dim(kWidth), 1, 1};
  return is_reshaped || mover.op == Transpose{{kBatch, kHeight, kWidth, kChannels}} ? mover.inputs[0] : Value();
}

}  // namespace transom::engine
